import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxopt2 as jo
from jaxopt2.global_search import anneal, perturb, restart

# Two wells, at about -1 and 1; only the first reaches the target.
WELLS = jo.Problem(
  loss=lambda x: (x**2 - 1) ** 2 + 0.3 * x,
  init=lambda key: jax.random.uniform(key, (), minval=-1.0, maxval=2.0),
  target=-0.29,
)


@pytest.mark.parametrize(
  "search, settings", [(restart, {}), (perturb, {}), (anneal, {"temperature": 1.0})]
)
def test_leaves_the_wrong_well_and_keeps_to_the_budget(search, settings):
  trial = lambda key, budget: search(WELLS, key, max_evaluations=budget, **settings)
  solve, keys = jax.jit(jax.vmap(trial, (0, None))), jax.random.split(jax.random.key(0), 200)
  ample, short = solve(keys, 2_000), solve(keys, 8)
  assert ample.success.all() and jnp.all(ample.params < 0) and ample.evaluations.max() < 2_000
  assert 0 < short.success.mean() < 0.9
  assert jnp.all((short.evaluations == 8) | short.success) and short.evaluations.max() == 8
  np.testing.assert_array_equal(short.success, short.value <= WELLS.target)
  np.testing.assert_allclose(short.value, WELLS.loss(short.params))
