"""With exact searches on a quadratic, conjugate gradients and quasi-Newton methods are one."""

import functools

import jax
import numpy as np
import pytest

import jaxopt2 as jo
from jaxopt2.approximation import trajectory

N = 8
RNG = np.random.default_rng(0)
AXES = np.linalg.qr(RNG.normal(size=(N, N)))[0]
A = AXES * np.geomspace(1, 30, N) @ AXES.T
START = RNG.normal(size=N)
EXACT = {"line_search": jo.brent(1e-8), "max_step": None}
METHODS = {
  "fletcher_reeves": jo.fletcher_reeves(**EXACT),
  "polak_ribiere": jo.polak_ribiere(**EXACT),
  "powell_cg": jo.powell_cg(**EXACT),
  "dfp": jo.dfp(**EXACT, reset_every=None),
  "bfgs": jo.bfgs(**EXACT, reset_growth=None),
  "lbfgs": jo.lbfgs(**EXACT, memory_size=3),
  "ssbroyden": jo.ssbroyden(**EXACT),
}


def quadratic(x):
  return x @ A @ x / 2


def at(x):
  return jo.Point(x, quadratic(x), A @ x)


@functools.cache
def path_of(method):
  return jax.device_get(jax.jit(lambda x: trajectory(quadratic, x, method, N))(START))


def cosines(products):
  lengths = np.sqrt(np.diag(products))
  return products / np.outer(lengths, lengths)


@pytest.mark.parametrize("name", METHODS)
def test_steps_are_conjugate_and_the_nth_is_the_last(name):
  path = path_of(METHODS[name])
  steps, grads = np.diff(path.params, axis=0), path.grads[:-1]
  np.testing.assert_allclose(cosines(steps @ A @ steps.T), np.eye(N), atol=1e-5)  # eq 30
  np.testing.assert_allclose(cosines(grads @ grads.T), np.eye(N), atol=1e-5)
  assert np.linalg.norm(path.params[N]) < 1e-6 < 1e-3 < np.linalg.norm(path.params[N - 1])


@pytest.mark.parametrize("name", ["dfp", "bfgs"])
def test_the_matrix_keeps_every_secant_and_ends_as_the_inverse_hessian(name):
  method, update = METHODS[name], jax.jit(METHODS[name].update)
  state, steps = method.init(at(START)), []
  while len(steps) < N:
    old, state = state, update(state, at(np.asarray(state.trial)))
    if state.accepted:
      steps.append(state.point.params - old.point.params)
      s, h = np.array(steps).T, state.memory.rule.dense()
      np.testing.assert_allclose(h @ A @ s, s, atol=1e-8)  # eq 22
  np.testing.assert_allclose(h, np.linalg.inv(A), atol=1e-7)  # eq 21


def test_cg_is_back_propagation_with_a_chosen_rate_and_momentum():
  step = jax.jit(lambda rate, momentum, *args: jo.backprop(rate, momentum).update(*args))
  point, direction, momentum = at(START), np.zeros(N), 0.0
  for expected in path_of(METHODS["fletcher_reeves"]).params[1:]:
    g = point.grad
    u = momentum * direction - g
    rate = (g @ g) / (u @ A @ u)  # eq 33
    state = step(rate, momentum, jo.State(point.params, point, True, direction), point)
    np.testing.assert_allclose(state.trial, expected, atol=1e-7)
    point, direction = at(np.asarray(state.trial)), np.asarray(state.memory)
    momentum = (point.grad @ point.grad) / (g @ g)  # eq 32


def test_steepest_descent_zigzags_and_is_far_from_done_after_n_steps():
  path = path_of(jo.steepest_descent(**EXACT))
  np.testing.assert_allclose(np.diag(cosines(path.grads @ path.grads.T), 1), 0, atol=1e-7)  # eq 25
  np.testing.assert_allclose(path.angles, 0, atol=1e-12)
  assert np.linalg.norm(path.params[N]) > 0.1


def test_scaled_cg_takes_the_same_steps_for_two_evaluations_each():
  result = jo.minimise(quadratic, START, method=jo.scaled_cg(damping=1e-12), max_evaluations=11)
  assert result.iterations == 5
  np.testing.assert_allclose(result.params, path_of(METHODS["polak_ribiere"]).params[5], atol=1e-5)
