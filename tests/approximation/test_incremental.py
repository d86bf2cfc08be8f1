import jax
import numpy as np
import pytest

import jaxopt2 as jo
from jaxopt2 import approximation as ap

CENTRES, PROBES = np.linspace(0, 1, 8), np.linspace(0, 1, 40)
MODEL = ap.gaussian_basis(CENTRES, 0.15)
WEIGHTS = np.random.default_rng(0).normal(size=8)


def features(x):
  return np.exp(-(((np.asarray(x)[..., None] - CENTRES) / 0.15) ** 2) / 2)


def test_a_linear_model_takes_the_closed_form_steps():
  j, gram = features(0.3), features(PROBES).T @ features(PROBES) / len(PROBES)
  error, towards = 2 - j @ WEIGHTS, np.linalg.solve(gram, j)
  np.testing.assert_allclose(
    ap.minimum_entropy_step(MODEL, WEIGHTS, 0.3, 2.0, PROBES, weight=0.5),
    WEIGHTS + towards * error / (1 / 0.5 + j @ towards),
    atol=1e-9,
  )
  retrained = ap.retrain_step(MODEL, WEIGHTS, 0.3, 2.0)
  np.testing.assert_allclose(retrained, WEIGHTS + j * error / (j @ j), atol=1e-9)


def test_a_network_learns_the_sample_and_forgets_less_than_by_retraining():
  network = jo.Network((1, 4, 1))
  apply = lambda params, x: network.apply(params, 8 * x[None] - 4)[0]
  params, x = network.init(jax.random.key(0)), np.array(0.5)
  y = apply(params, x) + 0.3
  outputs = lambda params: jax.vmap(lambda x: apply(params, x))(PROBES)
  change = lambda new: np.mean((outputs(new) - outputs(params)) ** 2)
  careful = ap.minimum_entropy_step(apply, params, x, y, PROBES, weight=10.0)
  assert abs(apply(careful, x) - y) < 0.03
  assert change(careful) < change(ap.retrain_step(apply, params, x, y)) / 2


def test_probes_must_be_shaped_like_the_input():
  with pytest.raises(ValueError, match="probes"):
    ap.minimum_entropy_step(MODEL, WEIGHTS, 0.3, 2.0, np.zeros((5, 2)))
