"""What each step rule promises, and each way in which it can fail, through `search_line`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxopt2 as jo
from jaxopt2.line_searches.base import MAX_TRIES

SEARCHES = {"brent": jo.brent(), "wolfe": jo.strong_wolfe(), "backtracking": jo.backtracking()}
# Each falls from step 0 to one minimum, at the step given.
VALLEYS = [
  (lambda t: (t - 3) ** 2, 3),
  (lambda t: -t / (t**2 + 2), 2**0.5),
  (lambda t: (t + 0.004) ** 5 - 2 * (t + 0.004) ** 4, 1.596),
  (lambda t: jnp.exp(t) - 20 * t, np.log(20)),
  (lambda t: 1e-12 * (jnp.cosh(t - 0.01) - 1), 0.01),
  (lambda t: -2 * t - jnp.log(1 - t), 0.5),  # NaN beyond 1.
]
BARELY_FALLING = 2  # Its slope at 0 is -5e-7.
MINIMA = np.array([[step] for _, step in VALLEYS])
FIRST_STEPS = np.geomspace(1.1e-3, 110, 11)


def search_all(rule):
  """Results by valley and first step, with each valley's value and slope at 0."""
  line = lambda i: lambda t: lax.switch(i, [fun for fun, _ in VALLEYS], t)

  def one(i, first):
    return jo.search_line(rule, line(i), first), *jax.value_and_grad(line(i))(0.0)

  both = jax.vmap(jax.vmap(one, (None, 0)), (0, None))
  found, value, slope = jax.device_get(jax.jit(both)(np.arange(len(VALLEYS)), FIRST_STEPS))
  assert np.all(found.success) and np.all(found.step > 0)
  return found, value, slope


@pytest.mark.parametrize("decrease, curvature", [(1e-4, 0.9), (0.05, 0.1)])
def test_strong_wolfe_meets_both_conditions(decrease, curvature):
  found, value, slope = search_all(jo.strong_wolfe(decrease, curvature))
  assert np.all(found.value <= value + decrease * found.step * slope)
  flat = np.abs(found.slope) <= -curvature * slope
  assert np.all(np.delete(flat, BARELY_FALLING, axis=0))
  # There the condition asks for eight digits, and the search is content with three.
  assert np.all(flat | (np.abs(found.step / MINIMA - 1) < 2e-3))


def test_halving_stops_at_the_first_step_that_meets_armijos_condition():
  found, value, slope = search_all(jo.backtracking(decrease=0.3, shrink=0.5))
  np.testing.assert_array_equal(found.step, FIRST_STEPS / 2.0 ** (found.evaluations - 2))
  assert np.all(found.value < value + 0.3 * found.step * slope)
  before = np.array([fun(2 * steps) for (fun, _), steps in zip(VALLEYS, found.step, strict=True)])
  assert not np.any((before < value + 0.3 * 2 * found.step * slope) & (found.evaluations > 2))


def test_backtracking_by_parabolas_meets_armijos_condition_and_solves_a_parabola():
  found, value, slope = search_all(jo.backtracking())
  assert np.all(found.value < value + 1e-4 * found.step * slope)
  np.testing.assert_allclose(found.step[0, np.isclose(FIRST_STEPS, 11)], [3])


@pytest.mark.parametrize("tolerance", [0.1, 1e-3, 1e-6])
def test_brent_finds_the_minimum_to_about_its_tolerance(tolerance):
  found, _, _ = search_all(jo.brent(tolerance))
  # It trusts its secants, so it needs a valley that is near a parabola over what it has sampled.
  covered = FIRST_STEPS < (4 if tolerance < 0.1 else 0.2)
  error = np.abs(found.step - MINIMA) / found.step
  assert np.max(error[:, covered]) <= 3 * tolerance and np.max(error[0]) <= tolerance
  assert np.max(found.evaluations) < 30


def test_brent_keeps_its_accuracy_after_a_wild_first_step():
  found = jo.search_line(jo.brent(1e-6), lambda t: jnp.exp(t) - 20 * t, 35.0)
  np.testing.assert_allclose(found.step, np.log(20), rtol=1e-5)


FAILURES = {
  "uphill": lambda t: t,
  "level": lambda t: t**2,
  "nan_at_0": lambda t: jnp.nan - t,
  "nan_beyond_0": lambda t: jnp.where(t > 0, jnp.nan, 0) - t,
  "wrong_slope": lambda t: lax.stop_gradient(2 * t) - t,
  "unbounded": lambda t: -t,
  "kink": lambda t: jnp.abs(t - 0.3),
}


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_that_cannot_succeed_ends_and_says_so(name):
  line = lambda i: lambda t: lax.switch(i, list(FAILURES.values()), t)
  search = jax.jit(lambda i, longest: jo.search_line(SEARCHES[name], line(i), 1.0, longest))
  found = {case: search(i, np.inf) for i, case in enumerate(FAILURES)}

  for case in "uphill", "level", "nan_at_0":
    assert (found[case].success, found[case].step, found[case].evaluations) == (False, 0, 1), case
  for case in "nan_beyond_0", "wrong_slope":
    assert (found[case].success, found[case].step, found[case].value) == (False, 0, 0), case
  assert all(result.evaluations <= MAX_TRIES + 1 for result in found.values())

  # With no acceptable step, the lowest one seen is returned.
  assert found["unbounded"].success and -np.inf < found["unbounded"].value <= -1
  assert found["kink"].success and found["kink"].value < 0.3 and found["kink"].evaluations < 40
  for longest in 0.25, 7.0:
    capped = search(list(FAILURES).index("unbounded"), longest)
    assert capped.step == (min(longest, 1) if name == "backtracking" else longest)


def test_a_fixed_step_goes_uphill_but_not_into_nan():
  found = jo.search_line(jo.fixed_step(7.0), VALLEYS[0][0])
  assert (found.step, found.value, found.evaluations, found.success) == (7, 16, 2, True)
  assert not jo.search_line(jo.fixed_step(7.0), VALLEYS[-1][0]).success


def test_evaluations_are_the_real_calls_and_float32_stays_float32():
  steps = []

  def line(t):
    jax.debug.callback(steps.append, t)
    return jnp.exp(t) - 20 * t

  found = jo.search_line(jo.brent(1e-3), line, np.float32(0.1))
  jax.effects_barrier()
  assert found.evaluations == len(steps) == len(np.unique(steps))
  assert found.step.dtype == found.value.dtype == np.float32
