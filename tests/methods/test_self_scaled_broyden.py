import jax
import numpy as np
import pytest

import jaxopt2 as jo
from jaxopt2.methods.quasi_newton import family_step
from jaxopt2.methods.self_scaled_broyden import al_baali
from jaxopt2.symmetric import Symmetric

N, CASES = 5, 300
RNG = np.random.default_rng(0)
ROOTS = RNG.normal(size=(2, CASES, N, N)) * 10 ** RNG.uniform(-1, 1, (2, CASES, 1, 1))
H, A = ROOTS @ ROOTS.swapaxes(-1, -2) + 0.01 * np.eye(N)
GRAD = RNG.normal(size=(CASES, N))


def updated(h, a, grad, theta):
  s = -h @ grad
  step = jo.Step(s, a @ s, grad + a @ s, grad, s, 1.0, 0.0)
  _, h = family_step(Symmetric(h), step, lambda a, b, c: al_baali(a, b, c, N, theta))
  return h.dense(), s, a @ s


@pytest.mark.parametrize("theta", [None, 0, 0.5, 1])
def test_the_update_meets_the_secant_condition_and_stays_positive_definite(theta):
  h, s, y = jax.jit(jax.vmap(lambda *case: updated(*case, theta)))(H, A, GRAD)
  error = np.linalg.norm(np.einsum("cij,cj->ci", h, y) - s, axis=1) / np.linalg.norm(s, axis=1)
  assert np.max(error) < 1e-6
  assert np.min(np.linalg.eigvalsh(h)) > 0


def test_theta_0_is_bfgs_after_enlarging_a_matrix_that_was_too_small():
  results = jax.device_get(jax.jit(jax.vmap(lambda *case: updated(*case, 0)))(H, A, GRAD))
  scales = []
  for old, new, s, y in zip(H, *results, strict=True):
    scales.append(max(1, s @ np.linalg.solve(old, s) / (s @ y)))
    v = np.eye(N) - np.outer(y, s) / (s @ y)
    expected = scales[-1] * v.T @ old @ v + np.outer(s, s) / (s @ y)
    np.testing.assert_allclose(new, expected, atol=1e-8 * np.max(old))
  assert min(scales) == 1 < max(scales)


def test_recovers_from_too_small_a_matrix_sooner_than_bfgs():
  stiffness = np.geomspace(1, 1e3, 30)
  options = {"initial_scale": 1e-9, "max_step": None}
  scaled, plain = (
    jo.minimise(lambda x: stiffness @ x**2, np.ones(30), method=method, target=1e-10)
    for method in (jo.ssbroyden(**options), jo.bfgs(**options, reset_growth=None))
  )
  assert scaled.success and scaled.evaluations < plain.evaluations / 2
