"""The user's own `jax.vmap` reaches every engine, and a trial never depends on its batch."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxopt2 as jo
from jaxopt2.problems import sincos, tan, xor
from tests.engines.harness import LAYOUTS, ON_GPU

KEYS = jax.random.split(jax.random.key(0), 200)
ENGINES = ["vmap", "pool:1", "pool:4", *LAYOUTS]


def restart(problem, method, engine="auto", dtype=float):
  settings = {"target": problem.target, "max_evaluations": problem.max_evaluations}
  return lambda key: jo.minimise(
    problem.loss, problem.init(key, dtype), method=method, engine=engine, **settings
  )


@pytest.mark.parametrize("engine", ENGINES)
def test_nested_vmap_with_data_and_hyperparameters(engine):
  rng = np.random.default_rng(0)
  rates, centres, starts = np.array([0.1, 0.3]), rng.normal(size=(3, 4)), rng.normal(size=(5, 4))
  budgets = np.arange(2, 7, dtype=np.int32)

  def trial(rate, centre, start, budget):
    loss = lambda x: (jnp.sum((x - centre) ** 2) / 2, x - centre)
    method = jo.backprop(rate, momentum=0.0)
    return jo.minimise(
      loss, start, method=method, max_evaluations=budget, has_aux=True, engine=engine
    )

  run = jax.vmap(jax.vmap(trial, (None, None, 0, 0)), (None, 1, None, None))
  result = jax.jit(jax.vmap(run, (0, None, None, None)))(rates, centres.T, starts, budgets)

  shrunk = (1 - rates[:, None, None, None]) ** (budgets[:, None] - 1)
  chex.assert_trees_all_close(result.aux, shrunk * (starts - centres[:, None]), rtol=1e-12)
  chex.assert_trees_all_close(result.params, result.aux + centres[:, None], rtol=1e-12)
  np.testing.assert_array_equal(result.evaluations, np.broadcast_to(budgets, (2, 3, 5)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_result_does_not_depend_on_lane_neighbours_or_threads(dtype, monkeypatch):
  def run(keys, threads):
    monkeypatch.setenv("JAXOPT2_THREADS", str(threads))
    return jax.device_get(jax.jit(jax.vmap(restart(xor(), jo.powell_cg(), "fused", dtype)))(keys))

  whole, order = run(KEYS, 1), np.random.default_rng(0).permutation(len(KEYS))
  for chosen, threads in [(order, 5), (order[:7], 2), (order[:1], 1)]:
    part = jax.tree.map(lambda x, chosen=chosen: x[chosen], whole)
    chex.assert_trees_all_equal(run(KEYS[chosen], threads), part)


@pytest.mark.parametrize("engine", ["pool:16", *LAYOUTS])
def test_engines_follow_the_same_path(engine):
  def run(engine):
    problem = sincos()
    settings = {"max_evaluations": 12, "history": True, "engine": engine}
    trial = lambda key: jo.minimise(problem.loss, problem.init(key), method=jo.bfgs(), **settings)
    return jax.jit(jax.vmap(trial))(KEYS[:50])

  chex.assert_trees_all_close(run(engine), run("vmap"), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("make, least", [(xor, 0.82), (sincos, 0.995), (tan, 0.85)])
def test_default_powell_cg_is_reliable(make, least):
  trial, keys = restart(make(), jo.powell_cg()), jax.random.split(jax.random.key(1), 2000)
  assert jax.jit(lambda: jo.summarise(jax.vmap(trial)(keys)))().success_rate >= least


@pytest.mark.parametrize("engine", ["auto", "pool", "vmap"])
def test_an_empty_batch(engine):
  result = jax.jit(jax.vmap(restart(xor(), jo.bfgs(), engine)))(KEYS[:0])
  chex.assert_shape(result.value, (0,))


def test_vmap_without_jit_and_inside_scan():
  trial = restart(xor(), jo.bfgs())
  eager = jax.vmap(trial)(KEYS[:8])
  scanned = jax.jit(lambda: jax.lax.map(jax.vmap(trial), KEYS[:8].reshape(2, 4)))()
  np.testing.assert_array_equal(scanned.evaluations.ravel(), eager.evaluations)
  with jax.disable_jit():
    assert jo.minimise(lambda x: (x - 2) ** 2, 0.0).success


UNSUPPORTED = {
  "sort": lambda x: jnp.sum((jnp.sort(jnp.tile(x, 100)) - jnp.arange(300) // 100) ** 2),
  "scatter": lambda x: jnp.sum((x - lax.stop_gradient(x).at[0].apply(lambda v: v)[0] * 0) ** 2),
  "complex": lambda x: jnp.sum(jnp.abs(x * 1j - 2j + 1) ** 2),
  "float16": lambda x: jnp.sum((x - 1) ** 2) + (x[0] > 9).astype("float16").astype(x.dtype),
  "key": lambda x: jnp.sum((x - jax.random.normal(jax.random.key(0), (3,))) ** 2),
}


@pytest.mark.parametrize("cause", UNSUPPORTED)
def test_what_cannot_be_fused_goes_to_the_pool_or_is_named(cause):
  trial = lambda engine: jax.vmap(lambda x: jo.minimise(UNSUPPORTED[cause], x, engine=engine))
  starts = np.random.default_rng(0).normal(size=(40, 3))
  (choice,) = jo.explain(trial("auto"), starts)
  assert choice.engine == "pool" and cause in choice.reason
  assert jax.jit(trial("auto"))(starts).success.all()
  with pytest.raises(ValueError, match=cause):
    jax.jit(trial("fused"))(starts)


def test_a_working_set_that_is_too_large():
  starts = jax.ShapeDtypeStruct((4, 20_000), np.float64)
  solve = lambda e: jax.vmap(lambda x: jo.minimise(jnp.var, x, method=jo.bfgs(), engine=e))
  assert jo.explain(solve("auto"), starts)[0].engine == "pool"
  with pytest.raises(ValueError, match="working set is too large"):
    jax.jit(solve("fused")).lower(starts)


@pytest.mark.skipif(ON_GPU, reason="These limits are the CPU's.")
def test_auto_leaves_to_xla_what_it_does_better(monkeypatch):
  monkeypatch.setenv("JAXOPT2_THREADS", "1")

  def reason(solve, fun, *shapes):
    params, *data = (jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes)
    return jo.explain(lambda x, *data: solve(fun, x, args=data), params, *data)[0].reason

  layer = lambda w, x: jnp.sum(jnp.tanh(x @ w))
  assert "matrix kernels" in reason(jo.minimise, layer, (256, 256), (512, 256))
  assert "matrix kernels" not in reason(jo.minimise, layer, (256, 256), (16, 256))
  assert "matrix kernels" in reason(jo.least_squares, lambda x: jnp.sin(x[:9]), (200,))
  assert "arrays" in reason(jo.minimise, lambda x, *data: sum(data, x**2), *[()] * 300)


def test_side_effects_run_in_plain_jax():
  loss = lambda x: (jax.debug.callback(lambda: None), x**2)[1]
  assert jax.vmap(lambda x: jo.minimise(loss, x))(jnp.arange(3.0)).success.all()
  with pytest.raises(ValueError, match="side effects"):
    jo.minimise(loss, 1.0, engine="fused")


def test_an_auxiliary_output_need_not_be_differentiable():
  count = lambda x: lax.while_loop(lambda v: v > 1, lambda v: v / 2, x)
  result = jo.minimise(lambda x: (jax.nn.relu(-x) + (x - 3) ** 2, count(x)), 0.5, has_aux=True)
  chex.assert_trees_all_close(result.aux, 0.75)


@pytest.mark.parametrize("engine", ["fast", "fused:3", "vmap:2", "pool:0", None])
def test_a_wrong_engine_is_an_error(engine):
  with pytest.raises(ValueError, match="engine"):
    jo.minimise(jnp.square, 1.0, engine=engine)


def test_auto_fuses_the_papers_problems():
  for make in (xor, tan, sincos):
    assert jo.explain(jax.vmap(restart(make(), jo.bfgs())), KEYS)[0].engine == "fused"


@pytest.mark.skipif(ON_GPU, reason="A GPU has no lanes.")
def test_a_short_recurrence_gets_twice_the_lanes():
  smoothed = lambda p: lax.scan(lambda c, y: (c + p[0] * (y - c), c), p[1], np.arange(200.0))[0]
  solve = lambda loss: jax.vmap(lambda x: jo.minimise(loss, x))
  layouts = [jo.explain(solve(f), np.ones((9, 2)))[0].layout for f in (jnp.var, smoothed)]
  plain, recurrent = (int(layout.split()[0]) for layout in layouts)
  assert recurrent == 2 * plain


@pytest.mark.skipif(ON_GPU, reason="A GPU's working set is in on-chip memory.")
def test_memory_follows_the_lanes_and_results_not_the_matrices():
  problem, trials = sincos(), 100_000
  starts = jax.eval_shape(jax.vmap(problem.init), jax.random.split(KEYS[0], trials))
  for engine in ("fused", "pool"):
    trial = lambda x, e=engine: jo.minimise(problem.loss, x, method=jo.bfgs(), engine=e)
    used = jax.jit(jax.vmap(trial)).lower(starts).compile().memory_analysis().temp_size_in_bytes
    assert used < trials * 31 * 8 * 4
