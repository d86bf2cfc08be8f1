"""`least_squares` and `standard_errors`, against NIST's certified values and against SciPy."""

import pathlib

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

import jaxopt2 as jo
from experiments import nist_data

NIST = pathlib.Path(__file__).parents[2] / "shared/data/nist"
T = np.linspace(0, 4, 32)


def decay(p, y, xp=jnp):
  return p[0] * xp.exp(-p[1] * T.astype(p.dtype)) + p[2] - y


def noisy_decays(count, noise):
  rng = np.random.default_rng(0)
  truths = rng.uniform([0.5, 0.1, -0.2], [4, 4, 1], (count, 3))
  return np.array([decay(p, 0, np) for p in truths]) + noise * rng.normal(size=(count, T.size))


def scipy_fit(start, y, **options):
  tight = {"ftol": 1e-14, "xtol": 1e-14, "gtol": 1e-14}
  return scipy.optimize.least_squares(decay, start, args=(y, np), **tight, **options)


# The hardest of each kind. `python -m experiments.nist` runs all 27.
@pytest.mark.skipif(not NIST.is_dir(), reason="NIST's data files are not in ../shared/data/nist")
@pytest.mark.parametrize("name", ["Bennett5", "BoxBOD", "Hahn1", "MGH09", "MGH10", "MGH17"])
def test_nist_certified_values_from_both_starts(name):
  data = nist_data.read(NIST, name)
  for start in data.starts:
    result = jo.least_squares(data.residuals, start)
    assert result.success and nist_data.digits(result.params, data.certified) >= 6
  errors = jo.standard_errors(data.residuals, result.params)
  assert nist_data.digits(errors, data.standard_errors) >= 5


@pytest.mark.parametrize("dtype, slack", [("float32", 1e-4), ("float64", 1e-10)])
def test_every_bounded_fit_is_as_good_as_scipys(dtype, slack):
  data, box = noisy_decays(60, 0.05), (np.zeros(3), np.array([2.5, 2, 0.6]))
  starts = np.random.default_rng(1).uniform(*box, (60, 3))
  fit = lambda start, y: jo.least_squares(decay, start, args=(y,), bounds=box, engine="fused")
  results = jax.jit(jax.vmap(fit))(starts.astype(dtype), data.astype(dtype))
  costs = np.array([scipy_fit(x, y, bounds=box).cost for x, y in zip(starts, data, strict=True)])
  assert np.all(results.success) and np.all(results.value <= costs * (1 + slack))
  assert np.mean((results.params == box[0]) | (results.params == box[1].astype(dtype))) > 0.3


@pytest.mark.parametrize("name, method", [("huber", None), ("cauchy", None), ("huber", jo.bfgs())])
def test_robust_losses_match_scipy(name, method):
  y, start = noisy_decays(1, 0.02)[0] + 3 * (np.arange(T.size) % 9 == 4), np.ones(3)
  result = jo.least_squares(decay, start, args=(y,), loss=getattr(jo, name)(0.05), method=method)
  peer = scipy_fit(start, y, loss=name, f_scale=0.05)
  assert result.success
  chex.assert_trees_all_close((result.params, result.value), (peer.x, peer.cost), rtol=1e-6)


def test_pytrees_complex_residuals_and_counts():
  seen = []

  def residuals(p):
    jax.debug.callback(seen.append, p["z"])
    z = p["z"][0] + 1j * p["z"][1]
    return {"root": z**2 - (3 + 4j), "rest": [p["w"] - 2, jnp.ones((2, 2))]}, 2 * p["w"]

  result = jo.least_squares(residuals, {"z": [1, 0.5], "w": 0}, has_aux=True, bounds=(0, 2.1))
  jax.effects_barrier()
  assert result.success and len(seen) == result.evaluations
  assert np.min(seen) >= 0 and np.max(seen) <= 2.1
  expected = {"z": np.array([2.0, 1.0]), "w": 2.0}
  chex.assert_trees_all_close((result.params, result.value, result.aux), (expected, 2.0, 4.0))


def test_residuals_with_only_a_reverse_rule():
  cube = jax.custom_vjp(lambda x: x**3)
  cube.defvjp(lambda x: (x**3, x), lambda x, cotangent: (3 * x**2 * cotangent,))
  result = jo.least_squares(lambda x: cube(x) - np.array([8, 27]), np.ones(2))
  chex.assert_trees_all_close(result.params, np.array([2.0, 3.0]))


def test_covariance_of_a_linear_fit_and_of_undetermined_parameters():
  design, y = np.vander(T, 3), noisy_decays(1, 0.1)[0]
  best, (rss,), *_ = np.linalg.lstsq(design, y)
  inverse = np.linalg.inv(design.T @ design)
  line = lambda p, y: design @ p - y
  chex.assert_trees_all_close(jo.covariance(line, best, args=(y,)), rss / 29 * inverse)
  chex.assert_trees_all_close(jo.covariance(line, best, args=(y,), absolute=True), inverse)

  split = lambda p: line(p["a"], y) + p["twin"]  # Only its sum with a[2] is determined.
  errors = jo.standard_errors(split, {"a": best, "twin": 0.0, "unused": 1.0}, absolute=True)
  chex.assert_trees_all_close(errors["a"][:2], np.sqrt(np.diag(inverse))[:2])
  assert errors["a"][2] == errors["twin"] == errors["unused"] == np.inf


@pytest.mark.parametrize(
  "call, message",
  [
    (lambda: jo.least_squares(lambda x: {}, 1.0), "at least one number"),
    (lambda: jo.least_squares(jnp.sin, 1.0, loss="huber"), r"huber\(scale\)"),
    (lambda: jo.least_squares(jnp.sin, np.ones(2), loss=jnp.sum), "each squared residual"),
    (lambda: jo.least_squares(jnp.sin, np.ones(40_000)), "lbfgs"),
    (lambda: jo.huber(0), "scale must be"),
    (lambda: jo.standard_errors(jnp.sin, np.ones(2)), "absolute=True"),
  ],
)
def test_bad_input_is_named_at_trace_time(call, message):
  with pytest.raises((TypeError, ValueError), match=message):
    jax.eval_shape(call)
