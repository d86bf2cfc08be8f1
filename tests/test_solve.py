"""`minimise` as users call it."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

import jaxopt2 as jo
from jaxopt2 import Status
from jaxopt2.methods.default import LARGEST_DENSE

START = np.array([-1.2, 1.0])


def rosenbrock(x):
  return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def bowl(params):
  return sum(jnp.sum((leaf - 0.5) ** 2) for leaf in jax.tree.leaves(params))


@pytest.mark.parametrize(
  "start, shapes, dtype",
  [
    (3, [()], "float64"),
    ([1, 2], [(2,)], "float64"),
    ([[1, 2.5]], [(1, 2)], "float64"),
    (np.arange(3), [(3,)], "float64"),
    (jnp.arange(3), [(3,)], "float64"),
    ((1, 2.0), [(), ()], "float64"),
    ({"a": np.float32([1, 2]), "b": 3.0, "c": None}, [(2,), ()], "float32"),
    ([np.float32(1) * np.ones(2, "float32"), np.ones(1)], [(2,), (1,)], "float64"),
  ],
)
def test_starts_are_cast_to_one_float_dtype(start, shapes, dtype):
  result = jax.eval_shape(lambda: jo.minimise(bowl, start, method=jo.backprop()))
  leaves = jax.tree.leaves(result.params)
  assert [leaf.shape for leaf in leaves] == shapes
  assert {leaf.dtype.name for leaf in [*leaves, result.value]} == {dtype}


@pytest.mark.parametrize(
  "change, message",
  [
    (dict(params={}), "params is empty"),
    (dict(params=np.zeros(0)), "params is empty"),
    (dict(params=np.array([1j])), "real and imaginary"),
    (dict(params={"a": 1.0, "name": "net"}), "one leaf is a str"),
    (dict(params=np.ones(2, "float16")), "Cast them to float32"),
    (dict(params=np.zeros(40_000), method=jo.bfgs()), "Use lbfgs"),
    (dict(fun=lambda x: x**2), "real scalar.*least_squares"),
    (dict(fun=lambda x: (x @ x, x)), "has_aux=True"),
    (dict(fun=lambda x: x @ x * 1j), "real scalar"),
    (dict(fun=lambda x: None), "real scalar"),
    (dict(has_aux=True), "must return a pair"),
    (dict(args=np.ones(2)), "args must be a tuple"),
    (dict(method=jo.bfgs), r"Call it: bfgs\(\)"),
    (dict(method="BFGS"), "See METHODS"),
    (dict(method=jo.levenberg_marquardt()), "Call least_squares"),
    (dict(bounds=(1, 0)), "crossed"),
    (dict(bounds=(np.nan, 0)), "crossed or NaN"),
    (dict(bounds=(0, 1, 2)), "must be a pair"),
    (dict(bounds=[(0, 1), (2, 3)]), "SciPy"),
    (dict(bounds=(np.zeros(3), 1)), r"shape \(3,\)"),
    (dict(params={"a": 1.0}, bounds=({"b": 0}, 1)), "structure of params"),
    (dict(target=np.nan), "target must be"),
    (dict(max_evaluations=0), "max_evaluations must be"),
    (dict(history=[3, 2]), "increasing"),
    (dict(stopping=jo.Stopping(give_up=-1)), "give_up must be"),
    (dict(stopping=1e-6), "must be a Stopping"),
    (dict(progress="yes"), "progress must be"),
    (dict(engine="quick"), "Choose from"),
  ],
)
def test_bad_input_is_named_at_trace_time(change, message):
  with pytest.raises((TypeError, ValueError), match=message):
    jax.eval_shape(lambda: jo.minimise(**{"fun": bowl, "params": START, **change}))


def test_history_milestones_aux_and_progress_match_the_steps():
  steps, levels = [], [30, 1, 1e-8, -1]
  loss = lambda x: (rosenbrock(x), {"total": jnp.sum(x)})
  result = jo.minimise(
    loss,
    START,
    has_aux=True,
    max_evaluations=100,
    history=True,
    milestones=levels,
    progress=lambda *step: steps.append(step),
  )
  jax.effects_barrier()
  iterations, counts, values = np.array(steps).T
  assert result.success and result.evaluations < 100
  np.testing.assert_array_equal(iterations, np.arange(result.iterations + 1))
  expected = values[np.searchsorted(counts, np.arange(1, 101), side="right") - 1]
  np.testing.assert_array_equal(result.history, expected)
  reached = [counts[values <= level][0] for level in levels[:-1]]
  np.testing.assert_array_equal(result.reached_at, [*reached, 0])
  chex.assert_trees_all_close(result.aux, {"total": jnp.sum(result.params)})


def test_budgets_and_targets_can_differ_between_trials():
  counts = np.array([1, 7, 20, 500])

  def trial(target, budget):
    return jo.minimise(rosenbrock, START, target=target, max_evaluations=budget, history=counts)

  targets = np.array([-1, -1, -1, -1, 100, 1e-3])
  results = jax.jit(jax.vmap(trial))(targets, np.array([*counts, 500, 500]))
  wanted = [Status.BUDGET_SPENT] * 3 + [Status.CONVERGED] + [Status.TARGET_REACHED] * 2
  np.testing.assert_array_equal(results.status, wanted)
  np.testing.assert_array_equal(results.success, results.value <= targets)
  np.testing.assert_array_equal(results.evaluations[:3], counts[:3])
  np.testing.assert_array_equal(results.history[3], results.value[:4])
  assert results.evaluations[4] == 1 < results.evaluations[5] < results.evaluations[3] < 100


def test_progress_true_prints_the_start_and_the_end(capsys):
  result = jo.minimise(bowl, START, method=jo.backprop(), progress=True)
  jax.effects_barrier()
  first, *others, last = capsys.readouterr().err.splitlines()
  assert first.split() == ["iteration", "0", "evaluations", "1", "value", "3.14"]
  assert len(others) < result.iterations / 10
  assert last.endswith("converged") and f" {result.evaluations} " in last


def test_a_repeated_call_traces_once_compiles_nothing_and_sees_new_data(caplog):
  traces, centre = [], np.array([1.0, 2.0])

  def solve(weight):
    def loss(x, weight):
      traces.append(x)
      return weight * jnp.sum((x - centre) ** 2)

    return jo.minimise(loss, START, args=(weight,), method=jo.bfgs(max_step=2.0)).params

  with jax.log_compiles():
    chex.assert_trees_all_close(solve(1.0), centre)
    assert len(traces) == 1 and "Compiling" in caplog.text
    caplog.clear()
    centre[:] = 3, 4
    answer = solve(2.0)
    assert len(traces) == 2 and "Compiling" not in caplog.text
  chex.assert_trees_all_close(answer, np.array([3.0, 4.0]))


@pytest.mark.parametrize("size", [8, LARGEST_DENSE + 1])
def test_bounds_agree_with_scipy(size):
  rng = np.random.default_rng(0)
  a, centres = rng.normal(size=(size, size)) / size**0.5, rng.normal(size=(8, size))
  lower, upper = rng.uniform(-1, 0, (8, size)), rng.uniform(0, 1, (8, size))
  lower[:, 0], upper[:, 1], lower[:, 2] = -np.inf, np.inf, upper[:, 2]
  lower[-1, 3] = 2  # Crossed, where no check at trace time can see it.
  loss = lambda x, c: jnp.sum(jax.nn.softplus(3 * a @ (x - c))) + jnp.sum((x - c) ** 2) / 10
  trial = lambda c, *box: jo.minimise(loss, np.zeros(size), args=(c,), bounds=box)
  results = jax.device_get(jax.jit(jax.vmap(trial))(centres, lower, upper))

  assert (results.status[-1], results.evaluations[-1]) == (Status.NON_FINITE, 1)
  evaluate = jax.jit(jax.value_and_grad(loss))
  for i in range(7):
    box, tight = scipy.optimize.Bounds(lower[i], upper[i]), {"ftol": 1e-15, "gtol": 1e-10}
    peer = scipy.optimize.minimize(
      evaluate, np.zeros(size), (centres[i],), "L-BFGS-B", True, bounds=box, options=tight
    )
    assert results.success[i] and results.value[i] <= peer.fun * (1 + 1e-12)
    np.testing.assert_allclose(results.params[i], peer.x, atol=1e-5)


def test_objectives_that_differ_only_in_a_derivative_rule_are_not_confused():
  def with_rule(sign, through_defjvps):
    square = jax.custom_jvp(jnp.square)
    if through_defjvps:
      square.defjvps(lambda tangent, value, x: sign * 2 * x * tangent)
    else:
      square.defjvp(lambda x, t: (x[0] ** 2, sign * 2 * x[0] * t[0]))
    return jo.minimise(square, 1.0, method=jo.backprop(0.25, 0.0), max_evaluations=2).params

  for through_defjvps in (False, True):
    assert (with_rule(1, through_defjvps), with_rule(-1, through_defjvps)) == (0.5, 1.0)
