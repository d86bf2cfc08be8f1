"""Randomly composed programs against XLA.

Values are reused, passed through branches and carried round loops, because the compiler's hard
part is deciding when memory may be overwritten. All numbers stay small integers, so results are
exact whatever the order of a sum, and no branch can turn on a rounding.
"""

import os
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxopt2 import engines
from tests.engines.harness import LAYOUTS, ON_GPU, assert_close

SEEDS = range(int(os.environ.get("JAXOPT2_TEST_PROGRAMS", 12)))


def wrap(x):
  return x - 7 * jnp.floor((x + 3.5) / 7)


def index(x):
  return jnp.ravel(x)[0].astype(jnp.int32)


def grow(rng, values, depth):
  """Adds random results to `values`, a list of square matrices, vectors and scalars."""
  values = list(values)
  n = len(values[0])
  pick = lambda rank: rng.choice([v for v in values if v.ndim == rank][rng.choice([0, -3]) :])
  m, v, s = lambda: pick(2), lambda: pick(1), lambda: pick(0)
  anything = lambda: pick(rng.randrange(3))

  def block(ranks):
    """A function from values of the given ranks to new ones; the same whenever it is traced."""
    seed, outer = rng.random(), list(values)

    def body(*inner):
      local = random.Random(seed)
      made = grow(local, [*outer, *inner], depth - 1)
      return [local.choice([x for x in made if x.ndim == rank][-4:]) for rank in ranks]

    return body

  def branch():
    ranks = [rng.randrange(3) for _ in range(3)]
    return lax.switch(index(s()) % 3, [block(ranks) for _ in range(rng.choice([2, 3]))])

  def loop():
    first = [anything() for _ in range(3)]
    body, trips = block([x.ndim for x in first]), index(s()) % 3
    advance = lambda c: (c[0] + 1, body(*c[1]))
    return lax.while_loop(lambda c: c[0] < trips, advance, (jnp.int32(0), first))[1]

  def scan():
    first = [m(), v()]
    body = block([2, 1, 1])
    advance = lambda carry, row: ((out := body(*carry, row))[:2], out[2])
    last, rows = lax.scan(advance, first, m(), reverse=rng.random() < 0.5)
    return [*last, rows]

  plain = [
    lambda: wrap(anything() + anything()),
    lambda: wrap(anything() * anything()),
    lambda: anything() * -1,
    lambda: jnp.where(anything() > anything(), anything(), anything()),
    lambda: jnp.maximum(m().T, v()[:, None]),
    lambda: m().T,
    lambda: v()[::-1],
    lambda: m().reshape(-1)[::-1].reshape(n, n),
    lambda: m().T.reshape(-1)[1 : n + 1],
    lambda: wrap(m() @ pick(rng.choice([1, 2]))),
    lambda: wrap(m().sum(rng.choice([0, 1, None]))),
    lambda: wrap(jnp.cumsum(m(), rng.randrange(2))),
    lambda: v().max(),
    lambda: wrap(v() @ v()),
    lambda: jnp.concatenate([v()[1:], s()[None]]),
    lambda: jnp.pad(v()[:-2], 1),
    lambda: m()[index(s())],
    lambda: v()[v().astype(jnp.int32)],
    lambda: m().at[index(s())].set(v()),
    lambda: wrap(v().at[v().astype(jnp.int32)].add(v())),
    lambda: lax.dynamic_update_slice(m(), m()[:2, 1:], (index(s()), index(s()))),
  ]
  for _ in range(rng.randrange(3 + 4 * depth)):
    nested = depth and rng.random() < 0.3
    values += rng.choice([branch, branch, loop, scan])() if nested else [rng.choice(plain)()]
  return values


def check(seed, layouts, sizes):
  rng = np.random.default_rng(seed)
  n, dtype, trials = (
    int(rng.choice(sizes)),
    ["float32", "float64"][seed % 2],
    43,
  )
  draw = lambda *shape: rng.integers(-3, 4, shape).astype(dtype)
  shared = [draw(n, n), draw(n), draw()]
  starts = [draw(trials, n, n), draw(trials, n, n), draw(trials, n), draw(trials, n), draw(trials)]

  def trial(engine, start, own, steps):
    def step(state):
      local = random.Random(seed)
      made = grow(local, [*map(jnp.asarray, shared), own, *state[1]], depth=2)
      return state[0] + 1, [local.choice([x for x in made if x.ndim == y.ndim][-4:]) for y in start]

    init, done = lambda: (jnp.int32(0), start), lambda state: state[0] >= steps
    return engines.run(init, step, done, lambda state: state[1], engine)

  args = starts, draw(trials, n), rng.integers(1, 4, trials, np.int32)
  run = lambda engine: jax.device_get(jax.jit(jax.vmap(lambda *a: trial(engine, *a)))(*args))
  with jax.default_matmul_precision("highest"):
    reference = run("pool:1")
    for engine in layouts:
      assert_close(run(engine), reference, ulps=0)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_program(seed):
  check(seed, LAYOUTS, [3, 5, 9, 14] if ON_GPU else [3, 5, 9, 14, 35])  # 35 is run in blocks.
