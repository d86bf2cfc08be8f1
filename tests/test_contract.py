"""What every method promises on every engine, alone and as one lane of a batch."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxopt2 as jo
from jaxopt2 import Status

BUDGET = 20_000
# These may fail to converge on a hard input, but must then say so.
FIXED_STEP = {"backprop", "silva_almeida", "hybrid"}
GRADIENT_METHODS = [name for name, make in jo.METHODS.items() if not make().needs_curvature]


def rosenbrock(x):
  return 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2


CASES = {
  "nan_start": (rosenbrock, (np.nan, 1)),
  "infinite_start": (lambda x: jnp.sum(jnp.tanh(x)), (np.inf, 1)),
  "nan_value": (lambda x: jnp.sum(jnp.log(x)), (-1, 1)),
  "infinite_gradient": (lambda x: jnp.sum(jnp.sqrt(x)), (0, 1)),
  "steps_into_nan": (lambda x: jnp.sum(x - jnp.log(x)), (10, 50)),
  "rosenbrock": (rosenbrock, (-1.2, 1)),
  "tiny": (lambda x: 1e-12 * rosenbrock(x), (-1.2, 1)),
  "huge": (lambda x: 1e12 * rosenbrock(x), (-1.2, 1)),
  "offset": (lambda x: 1e8 + rosenbrock(x), (-1.2, 1)),
  "negative_bowl": (lambda x: (x[0] - 1) ** 2 + 3 * (x[1] - 1) ** 2 - 5, (3, -2)),
  "at_minimum": (rosenbrock, (1, 1)),
  "constant": (lambda x: jnp.full_like(x[0], 3), (1, 2)),
  "linear": (jnp.sum, (1, 2)),
  "concave": (lambda x: -jnp.sum(x**2), (1, 2)),
  "kink": (lambda x: jnp.sum(jnp.abs(x)), (1.3, -0.7)),
}
REACH_ONES = ["steps_into_nan", "rosenbrock", "tiny", "huge", "offset", "negative_bowl"]


def any_case(x, index):
  """All cases in one program, so that each method compiles once."""
  return lax.switch(index, [loss for loss, _ in CASES.values()], x)


def solve_all(name, dtype, engine, batched):
  def trial(start, index):
    method = jo.METHODS[name]()
    return jo.minimise(
      any_case, start, args=(index,), method=method, max_evaluations=BUDGET, engine=engine
    )

  starts = np.array([start for _, start in CASES.values()], dtype)
  indices = np.arange(len(CASES), dtype=np.int32)
  if batched:
    results = jax.device_get(jax.jit(jax.vmap(trial))(starts, indices))
    return {case: jax.tree.map(lambda x, i=i: x[i], results) for i, case in enumerate(CASES)}
  return dict(zip(CASES, jax.device_get(list(map(jax.jit(trial), starts, indices))), strict=True))


def configurations():
  """Fused in both widths for every method; the other ways to run take turns, to bound the time."""
  others = [("pool", True), ("vmap", True), ("auto", False), ("vmap", False)]
  for i, name in enumerate(GRADIENT_METHODS):
    yield name, "float32", "fused", True
    yield name, "float64", "fused", True
    yield name, "float32", *others[i % 4]
    yield name, "float64", *others[(i + 2) % 4]


@pytest.mark.parametrize("name, dtype, engine, batched", list(configurations()))
def test_hard_inputs(name, dtype, engine, batched):
  results = solve_all(name, dtype, engine, batched)
  for case, result in results.items():
    chex.assert_type([result.params, result.value], dtype)
    assert 1 <= result.evaluations <= BUDGET, case
    assert result.success == (result.status == Status.CONVERGED), case

  for case in ["nan_start", "infinite_start", "nan_value", "infinite_gradient"]:
    result = results.pop(case)
    assert (result.status, result.evaluations) == (Status.NON_FINITE, 1), case
  for case, result in results.items():
    chex.assert_tree_all_finite((result.params, result.value))
    loss, start = CASES[case]
    first = loss(np.array(start, dtype))
    assert result.value <= first + 1e-6 * abs(first), case

  for case in ["at_minimum", "constant"]:
    assert (results[case].status, results[case].evaluations) == (Status.CONVERGED, 1), case

  # A gradient at rounding level leaves an error of the precision times the condition number.
  slow = name in FIXED_STEP or name == "steepest_descent"
  tolerance = {"float32": 2e-2 if slow else 2e-3, "float64": 1e-5 if slow else 1e-7}[dtype]
  for case in REACH_ONES:
    result = results[case]
    assert result.success or name in FIXED_STEP, (case, result)
    if result.success:
      np.testing.assert_allclose(result.params, 1, atol=tolerance, err_msg=case)

  for case in ["linear", "concave"]:
    assert not results[case].success, case
    if name not in FIXED_STEP:
      assert results[case].status == Status.UNBOUNDED, case
      assert results[case].evaluations < 500, case

  kink = results["kink"]
  if kink.success or name not in FIXED_STEP:
    assert kink.value < 1e-4, kink
  assert kink.evaluations < BUDGET / 4


@pytest.mark.parametrize("name", GRADIENT_METHODS)
def test_counts_bounds_and_aux_agree_with_the_real_calls(name):
  seen = []
  lower, upper = {"a": np.array([0.0, -1.0]), "b": -2.0}, {"a": np.array([0.5, 3.0]), "b": 2.0}

  def loss(params, centre):
    jax.debug.callback(seen.append, params)
    a, b = params["a"] - centre, params["b"] - centre
    return a @ a + b * b + a[0] * a[1] + 0.5 * a[1] * b, {"twice": 2 * params["b"]}

  solve = functools.partial(jo.minimise, loss, args=(1.0,), has_aux=True, bounds=(lower, upper))
  with jax.numpy_dtype_promotion("strict"):
    result = solve({"a": np.array([0.0, 3.0]), "b": -1.0}, method=jo.METHODS[name]())
  jax.effects_barrier()

  assert len(seen) == result.evaluations > result.iterations
  for params in seen:
    assert all(np.all((lower[k] <= params[k]) & (params[k] <= upper[k])) for k in params)
  assert result.success
  expected = {"a": np.array([0.5, 1 + 4 / 15]), "b": np.array(1 - 1 / 15)}
  chex.assert_trees_all_close(result.params, expected, atol=1e-6)
  chex.assert_trees_all_close(result.aux, {"twice": 2 * result.params["b"]})
