"""What is timed. Each case gives our contender first, then those it is compared with."""

import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax

import jaxopt2 as jo
from experiments.benchmarks import held_out, peers, stripped, workloads
from experiments.benchmarks.timing import Contender
from jaxopt2.methods.default import LARGEST_DENSE
from jaxopt2.problems import sincos, tan, xor

BUDGET = 2_000
TRIALS = 10_000
Contenders = Iterator[Contender]
MakeProblem = Callable[[], jo.Problem]


def _keys(trials: int) -> jax.Array:
  return jax.random.split(jax.random.key(0), trials)


def _starts(problem: jo.Problem, trials: int) -> Any:
  return jax.jit(jax.vmap(problem.init))(_keys(trials))


def _size(starts: Any) -> int:
  return sum(leaf[0].size for leaf in jax.tree.leaves(starts))


def _ours(problem: jo.Problem, **options: Any) -> Callable[[Any], Any]:
  def trial(start: Any) -> Any:
    settings: Any = {"target": problem.target, "max_evaluations": BUDGET} | options
    result = jo.minimise(problem.loss, start, **settings)
    return result.success, result.evaluations

  return trial


def _batch(trial: Callable[[Any], Any], starts: Any, chunk: int | None = None) -> Contender:
  """Named after the engine that runs it."""
  choice = jo.explain(jax.vmap(trial), starts)[0]
  return Contender(f"{choice.engine}, {choice.layout}", jax.vmap(trial), starts, chunk)


def _judged(solve: peers.Solve, target: Any) -> Callable[[Any], Any]:
  def trial(start: Any) -> Any:
    value, evaluations = solve(start)
    return value <= target, evaluations

  return trial


def _best_forms(name: str, trial: Callable[[Any], Any], inputs: Any, chunk: int) -> Contenders:
  """A GPU wants the whole batch under vmap. A CPU may prefer small batches, or trials in turn."""
  if jax.default_backend() != "cpu":
    yield Contender(f"{name}, vmap", jax.vmap(trial), inputs)
  else:
    yield Contender(f"{name}, map", functools.partial(lax.map, trial), inputs, chunk)
    yield Contender(f"{name}, vmap", jax.vmap(trial), inputs, chunk)


def restarts(make: MakeProblem, trials: int = TRIALS, method: str | None = None) -> Contenders:
  problem = make()
  starts = _starts(problem, trials)
  ours = functools.partial(_ours, problem, method=method and jo.METHODS[method]())
  one_lane = jax.vmap(ours(engine="fused:1")) if jax.default_backend() == "cpu" else None
  less = [functools.partial(stripped.objective_alone, problem)]
  if method == "bfgs" or (method is None and _size(starts) <= LARGEST_DENSE):
    less.append(functools.partial(stripped.bare_bfgs, problem, BUDGET))
  yield _batch(ours(), starts)._replace(one_lane=one_lane, stripped=[*map(jax.vmap, less)])
  for name, solve in peers.minimisers(problem, _size(starts), BUDGET).items():
    yield from _best_forms(name, _judged(solve, problem.target), starts, min(trials // 8, 100))


def one_solve(make: MakeProblem, call: str) -> Contenders:
  problem = make()
  starts = _starts(problem, 16)
  yield Contender(
    jo.explain(_ours(problem), problem.init(_keys(1)[0]))[0].engine,
    _ours(problem),
    starts,
    call=call,
  )
  for name, solve in peers.minimisers(problem, _size(starts), BUDGET).items():
    if call == "jit" or "optimistix" in name:  # optax has no solve function to call eagerly.
      yield Contender(name, _judged(solve, problem.target), starts, call=call)


def fits(make: Callable[[], workloads.Fit]) -> Contenders:
  """A fit is solved if its value is within rounding of the least that either library found."""
  residuals, simulate, bounds = make()
  on_cpu = jax.default_backend() == "cpu"
  starts, data = jax.jit(jax.vmap(simulate))(_keys(TRIALS if on_cpu else 1_000_000))

  def ours(fit: Any, engine: str = "auto") -> tuple[jax.Array, jax.Array]:
    result = jo.least_squares(residuals, fit[0], args=(fit[1],), bounds=bounds, engine=engine)
    return result.value, result.evaluations

  solves = {
    f"optimistix LM ({name})": peers.fit_with_optimistix(residuals, bounds, name == "Cholesky")
    for name in ("Cholesky", "QR")
  }
  values = [
    jax.jit(jax.vmap(f))((starts, data))[0]
    for f in (functools.partial(ours, engine="pool"), solves["optimistix LM (Cholesky)"])
  ]
  inputs = (starts, data), jnp.fmin(*values) * (1 + jnp.finfo(starts.dtype).eps ** 0.5)
  judged = lambda solve: lambda fit: _judged(solve, fit[1])(fit[0])
  yield _batch(judged(ours), inputs)
  for name, solve in solves.items():
    yield from _best_forms(name, judged(solve), inputs, 500)


def through_optax(make: MakeProblem) -> Contenders:
  problem = make()
  starts = _starts(problem, 16)
  for name, optimiser in (
    ("as_optax(lbfgs())", jo.as_optax(jo.lbfgs())),
    ("optax L-BFGS", optax.lbfgs()),
  ):
    solve = peers.with_optax(optimiser, problem, BUDGET)
    yield Contender(name, _judged(solve, problem.target), starts, call="jit")


def growing() -> Contenders:
  def trial(engine: str, key: jax.Array) -> Any:
    start = problem.init(jax.random.wrap_key_data(key))
    result = jo.grow(problem.loss, start, target=problem.target, engine=engine)
    return result.success, result.evaluations

  problem, keys = xor(hidden=6), jax.random.key_data(_keys(TRIALS))
  yield _batch(functools.partial(trial, "auto"), keys)
  yield _batch(
    functools.partial(trial, "vmap"), keys, 1000 if jax.default_backend() == "cpu" else None
  )


def engines(make: MakeProblem, trials: int = TRIALS) -> Contenders:
  problem, on_cpu = make(), jax.default_backend() == "cpu"
  starts = _starts(problem, min(trials, 500) if on_cpu else trials)
  others = (
    ["fused", "fused:1", "pool:1", "pool:32"]
    if on_cpu
    else ["fused:1", "fused:8", "fused:32", "pool"]
  )
  for engine in ["auto", *others, "vmap"]:
    try:
      yield _batch(_ours(problem, engine=engine), starts)
    except ValueError:  # Too large for this layout.
      continue


def two_cores() -> Contenders:
  problem = sincos()
  for threads in (2, 1):
    os.environ["JAXOPT2_THREADS"] = str(threads)
    trial = _ours(problem, method=jo.bfgs())
    yield Contender(f"{threads} of the cores", jax.vmap(trial), _starts(problem, TRIALS))


def more_trials() -> Contenders:
  for trials in (1_000_000, 100_000):
    yield Contender(f"{trials:,} trials", jax.vmap(_ours(xor())), _starts(xor(), trials))


def more_samples(samples: int) -> Contenders:
  """Every trial counts as solved, after the same number of evaluations."""
  for count in (10 * samples, samples):
    problem = workloads.deep_tanh(count)
    trial = _ours(problem, target=0.0, max_evaluations=30)
    fixed = lambda start, trial=trial: (True, trial(start)[1])
    yield Contender(f"{count:,} samples", jax.vmap(fixed), _starts(problem, 64))


_case = functools.partial
_PAPER: dict[str, MakeProblem] = {"xor": xor, "tan": tan, "sincos": sincos}
_SMALL: dict[str, MakeProblem] = {make.__name__: make for make in workloads.SMALL}
_ALL = _SMALL | {name: make for name, (make, _) in workloads.LARGE.items()}

SUITES: dict[str, dict[str, Callable[[], Contenders]]] = {
  "paper": {name: _case(restarts, make, method="bfgs") for name, make in _PAPER.items()},
  "conjugate": {"sincos": _case(restarts, sincos, method="powell_cg")},
  "million": {"xor": _case(restarts, xor, 1_000_000, "bfgs")},
  "unseen": {name: _case(restarts, make) for name, make in _SMALL.items()},
  "held_out": {make.__name__: _case(restarts, make) for make in held_out.HELD_OUT},
  "bfgs": {
    f.__name__: _case(restarts, f, method="bfgs") for f in (*workloads.SMALL, *held_out.HELD_OUT)
  },
  "large": {name: _case(restarts, *work) for name, work in workloads.LARGE.items()},
  "fits": {f.__name__: _case(fits, f) for f in (workloads.gaussian_spot, workloads.bounded_decay)},
  "jit": {name: _case(one_solve, make, "jit") for name, make in _ALL.items()},
  "eager": {name: _case(one_solve, make, "eager") for name, make in _ALL.items()},
  "as_optax": {name: _case(through_optax, make) for name, make in _ALL.items()},
  "grow": {"xor": growing},
  "engines": {
    **{
      name: _case(engines, (_PAPER | _SMALL)[name]) for name in ("xor", "sincos", "predator_prey")
    },
    **{name: _case(engines, *work) for name, work in workloads.LARGE.items()},
  },
  "cores": {"sincos": two_cores},
  "scaling": {
    "xor": more_trials,
    **{f"deep_tanh_{samples}": _case(more_samples, samples) for samples in (100, 1000)},
  },
}
