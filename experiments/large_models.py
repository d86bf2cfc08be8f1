"""A physics-informed network to a low loss, and L-BFGS at a million parameters, beside peers."""

import functools
import time
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from absl import flags
from jax.flatten_util import ravel_pytree

import jaxopt2 as jo
from examples import physics_informed
from experiments.large_peers import Limits, Loss, Run, optimistix_bfgs, scipy_bfgs, through_optax
from experiments.launching import launch
from jaxopt2.studies.tables import count, markdown_table

Runner = Callable[[Loss, jax.Array, Limits], Run]
MILLION = 1_000_000


def through_minimise(method: jo.Method, loss: Loss, start: jax.Array, limits: Limits) -> Run:
  solve = lambda x: jo.minimise(
    loss, x, method=method, target=limits.target, max_evaluations=limits.evaluations
  )
  compiled = jax.jit(solve).lower(start).compile()
  begun = time.perf_counter()
  result = jax.block_until_ready(compiled(start))
  return Run(time.perf_counter() - begun, int(result.evaluations), float(result.value))


def to_a_low_loss(key: jax.Array, trials: int, limits: Limits) -> str:
  runners: dict[str, Runner] = {
    "ssbroyden()": functools.partial(through_minimise, jo.ssbroyden()),
    "ssbroyden(theta=0)": functools.partial(through_minimise, jo.ssbroyden(theta=0)),
    "bfgs()": functools.partial(through_minimise, jo.bfgs()),
    "optimistix BFGS": optimistix_bfgs,
    "optax L-BFGS": functools.partial(through_optax, optax.lbfgs()),
    "SciPy BFGS": scipy_bfgs,
  }
  starts = [physics_informed.NETWORK.init(key) for key in jax.random.split(key, trials)]
  tree_loss, unravel = physics_informed.make_loss(), ravel_pytree(starts[0])[1]
  rows, fastest = [], None
  for name, runner in runners.items():
    runs = [runner(lambda x: tree_loss(unravel(x)), ravel_pytree(s)[0], limits) for s in starts]
    seconds, evaluations, value = np.median(runs, axis=0)
    fastest = fastest or seconds
    reached = sum(run.value <= limits.target for run in runs)
    over = "" if reached == trials else "over "
    times = f"{over}{seconds:.1f}", f"{over}{seconds / fastest:.1f}"
    rows.append([name, f"{reached} of {trials}", *times, count(evaluations), f"{value:.1e}"])
  header = ["Method", f"Reached {limits.target:g}", "Seconds", "Ratio", "Evaluations", "Loss"]
  return markdown_table(header, rows)


def chain(key: jax.Array) -> tuple[Loss, jax.Array]:
  """So cheap a loss that nearly all the time is the minimiser's own."""
  stiffness = jnp.geomspace(1e-4, 1, MILLION, dtype=jnp.float32)
  loss = lambda x: jnp.sum(stiffness * (x - 1) ** 2) + jnp.sum((x[1:] - x[:-1] ** 2) ** 2)
  return loss, jax.random.uniform(key, (MILLION,), jnp.float32)


def wide_network(key: jax.Array) -> tuple[Loss, jax.Array]:
  """Fits 128 random samples, with a weight penalty that keeps the run going."""
  network = jo.Network((980, 1000, 19), jnp.tanh, initialiser=jax.nn.initializers.lecun_normal())
  start_key, data_key = jax.random.split(key)
  inputs, outputs = jnp.split(jax.random.normal(data_key, (128, 999), jnp.float32), [980], axis=1)
  start, unravel = ravel_pytree(network.init(start_key, jnp.float32))
  error = lambda x: jnp.sum((network.apply(unravel(x), inputs) - outputs) ** 2)
  return lambda x: error(x) + 0.01 * x @ x, start


def at_a_million(key: jax.Array, trials: int) -> str:
  runners: dict[str, Runner] = {
    "lbfgs()": functools.partial(through_minimise, jo.lbfgs()),
    "as_optax(lbfgs())": functools.partial(through_optax, jo.as_optax(jo.lbfgs())),
    "optax.lbfgs()": functools.partial(through_optax, optax.lbfgs()),
  }
  problems, limits, rows = (
    {"Chain": chain(key), "Network": wide_network(key)},
    Limits(0, 200, 60),
    [],
  )
  for name, runner in runners.items():
    rows.append([name])
    for problem in problems.values():
      runs = [runner(*problem, limits) for _ in range(trials)]
      each = min(run.seconds / run.evaluations for run in runs)
      rows[-1] += [f"{1e3 * each:.1f}", f"{runs[0].value:.4g}"]
  columns = [f"{name}, {what}" for name in problems for what in ("ms an evaluation", "final loss")]
  return markdown_table(["Method", *columns], rows)


def main(trials: int, seed: int, out: Path) -> None:
  key = jax.random.key(seed)
  options = flags.FLAGS
  if "physics" in options.part:
    print(to_a_low_loss(key, trials, Limits(options.target, 20_000, options.seconds)), end="\n\n")
  if "million" in options.part:
    print(at_a_million(key, trials))


if __name__ == "__main__":
  parts = ["physics", "million"]
  flags.DEFINE_multi_enum("part", parts, parts, "Which table to make.")
  flags.DEFINE_float("target", 1e-6, "The loss for the physics-informed network.", lower_bound=0)
  flags.DEFINE_float("seconds", 30, "The time limit for one run of a peer.", lower_bound=0)
  launch(main, 1, "Starts of the physics-informed network, and repeats of each timing.")
