"""Work that the CPU compiler skips or moves, which must leave results as XLA's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxopt2 import engines
from jaxopt2.engines.primitive import plans
from jaxopt2.symmetric import Symmetric
from jaxopt2.trees import jaxopt2_unread, when
from tests.engines.harness import LAYOUTS, ON_GPU, as_trial, assert_close, run_both

pytestmark = pytest.mark.parametrize("engine", LAYOUTS)
RNG = np.random.default_rng(0)
STEPS = np.arange(1, 12, dtype=np.int32) % 5 + 1  # So that lanes are refilled at different times.


def repeated(change, first, engine, finish=lambda state: state):
  """A trial that applies `change(state, count, *data)` to `first(*data)`, `steps` times."""

  def trial(steps, *data):
    init = lambda: (first(*data), jnp.int32(0))
    step = lambda carry: (change(*carry, *data), carry[1] + 1)
    return engines.run(init, step, lambda c: c[1] >= steps, lambda c: finish(c[0]), engine)

  return trial


def compare(make, engine, *data, in_axes=0):
  assert_close(*(jax.jit(jax.vmap(make(e), in_axes))(STEPS, *data) for e in (engine, "vmap")))


@pytest.mark.parametrize("size", [1, 2, 7, 19])
def test_a_symmetric_matrix_in_lanes_that_branch_apart(size, engine):
  def change(state, count, v, w):
    h, x = state
    x = jnp.tanh(h @ x)
    # A lane that skips the update holds NaN in its vectors.
    u = jnp.where(count % 3 == 1, x, jnp.nan)
    update = lambda: (0.9 * h).updated(1.1, (u, w), (w, u), (v, v))
    return lax.switch(count % 3, [lambda: h, update, lambda: Symmetric.diagonal(x)]), x

  first = lambda v, w: (Symmetric.diagonal(w).updated(1.0, (v, v)), v)
  make = lambda engine: repeated(change, first, engine, lambda s: (s[0].dense(), s[1]))
  compare(make, engine, *RNG.normal(size=(2, len(STEPS), size)))


@pytest.mark.skipif(ON_GPU, reason="A GPU keeps the whole matrix.")
def test_a_transformed_symmetric_matrix_is_not_mistaken_for_a_plain_one(engine):
  change = lambda m, count, v: jax.vmap(Symmetric.diagonal(v).__matmul__)(m)
  make = lambda engine: repeated(change, lambda v: jnp.outer(v, v), engine)
  compare(make, "auto", data := RNG.normal(size=(len(STEPS), 3)))
  with pytest.raises(ValueError, match="one vector at a time"):
    compare(make, engine, data)


@pytest.mark.parametrize("in_axes", [(0, 0, 0), (0, None, 0), (0, None, None)])
def test_work_on_the_data_alone(in_axes, engine):
  def change(x, count, t, y):
    fit = jnp.sin(x[0] * jnp.log(t)) / jnp.sqrt(t) - lax.lgamma(y) / y.sum()
    return x / x.sum() + jnp.stack([fit.mean(), (fit / x[1]).max()]) ** 2

  data = [RNG.uniform(1, 2, 400 if axis is None else (len(STEPS), 400)) for axis in in_axes[1:]]
  make = lambda engine: repeated(change, lambda t, y: t[:2], engine)
  compare(make, engine, *data, in_axes=in_axes)
  in_step = dict(step_of(make("fused"), STEPS, *data, in_axes=in_axes)).keys()
  assert "_split_angle" in in_step and not in_step & {"_split_log", "sqrt", "_lgamma"}


def step_of(trial, *args, in_axes=0):
  """The names of a CPU step's operations and stages, with how many results each has."""
  step = plans(jax.vmap(trial, in_axes), *args, platform="cpu")[0].kernel.program.step
  name = lambda op: op.params["function"].__name__ if op.name == "stage" else op.name
  return [(name(op), len(op.outputs)) for op in step.walk()]


@pytest.mark.parametrize("shape", [(5,), (23,), (3, 9)])
def test_loops_that_run_as_one(shape, engine):
  """The old state is overwritten as it is read, and some results are wanted whole or reversed."""
  shared = RNG.normal(size=shape)

  def mix(x, y, v):
    difference, mean, fixed = x - y, (x + y) / 2, shared * shared
    far = v.ravel()[0]
    for _ in range(300):  # Single numbers that come later than the loop that will need them.
      far = far / 2 + 1
    sums = [jnp.sum(p) for p in (difference**2, fixed * mean, jnp.abs(mean) * far, fixed, x > y)]
    again = difference / (1 + sums[0]) + jnp.flip(mean) / 4
    return again + fixed / sums[3], difference * (sums[1] + sums[4]) / (1 + sums[2] ** 2)

  change = lambda xy, count, v: lax.cond(count % 3 == 1, lambda: xy[::-1], lambda: mix(*xy, v))
  make = lambda engine: repeated(change, lambda v: (v, v * v), engine)
  compare(make, engine, data := RNG.normal(size=(len(STEPS), *shape)))
  assert max(n for name, n in step_of(make("fused"), STEPS, data) if name == "joined") >= 4


def test_logsumexp_and_its_gradient_share_their_exponentials(engine):
  x = RNG.normal(0, 30, (9, 4, 3))
  x[0, 0], x[1, 1, 0], x[2, 2, 1] = -np.inf, np.inf, np.nan
  x[3, 3, 2], x[4, 0, :2] = -np.inf, np.inf

  def both(x):
    value, pull = jax.vjp(lambda x: jax.nn.logsumexp(x, axis=1), x)
    return value, pull(jnp.ones_like(value))

  assert_close(*run_both(both, engine, x))
  assert step_of(as_trial(both, "fused"), x).count(("_split_exp", 2)) == 1


@pytest.mark.skipif(ON_GPU, reason="A GPU's float32 division is approximate, as in XLA.")
def test_a_number_over_itself_is_one(engine):
  """A parameter that sits on its bound depends on this, so no reciprocal may stand in."""
  divide = repeated(lambda x, count, u: x / u, lambda u: u, engine)
  assert np.all(jax.vmap(divide, (None, 0))(1, RNG.uniform(1, 9, (40, 5))) == 1)


def test_a_value_that_is_not_read_does_not_disturb_those_that_are(engine):
  def change(state, count, v):
    total, scratch = state
    busy = (count + (v[0] > 0)) % 2 == 0
    work = lambda: (total + 1, (scratch[0] * 2, scratch[1] + 1))
    total, scratch = lax.cond(busy, work, lambda: (total, jaxopt2_unread(scratch)))
    scratch = lax.cond(busy, lambda: scratch, lambda: (v + count, v[1]))
    return total + scratch[0] * scratch[1], scratch

  make = lambda engine: repeated(change, lambda v: (v, (v, v[0])), engine)
  compare(make, engine, RNG.normal(size=(len(STEPS), 6)))


@pytest.mark.parametrize("size", [3, 2**14])
def test_a_change_under_a_condition(size, engine):
  """For a large array `when` is a loop, which the compiler must see as a branch again."""
  change = lambda x, count, v: when(count % 2 == 0, lambda x: x.at[count].add(x[-1]), x + v[0])
  make = lambda engine: repeated(change, lambda v: v, "auto" if ON_GPU else engine)
  compare(make, engine, data := RNG.normal(size=(len(STEPS), size)))
  program = plans(jax.vmap(make("fused")), STEPS, data, platform="cpu")[0].kernel.program
  assert {op.name for op in program.step.walk() if op.regions} == {"cond"}


def test_one_trial_changes_its_operands_in_place_unless_it_reads_them_later(engine):
  def first(flag, a, b, c, d):
    a, b = lax.cond(flag, lambda: (b + a[::-1], a), lambda: (a, b))
    return a, b, c, d, d

  def change(state, count, flag, a, b, c, d):
    v, w, x, y, z = state
    return w, v.at[count].add(w[0]), x + c[::-1], 2 * y, z + y

  finish = lambda state: (*state, state[0], state[1].at[0].set(1))
  data = jax.device_put([*RNG.normal(size=(4, 9))])
  before, make = np.array(data), lambda e: jax.jit(repeated(change, first, e, finish))
  ours, reference = make(engine), make("vmap")
  for flag in (False, True):
    assert_close(ours(3, flag, *data), reference(3, flag, *data))
  np.testing.assert_array_equal(data, before)
  kernel = plans(make("fused"), 3, True, *data, platform="cpu")[0].kernel
  assert [passage.state for passage in kernel.in_place] == [0, 1, 3]
