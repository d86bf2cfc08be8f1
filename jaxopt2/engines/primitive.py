"""A JAX primitive for "run this loop", through which `jax.vmap` hands a whole batch to an engine.

Batching only records the new axis. The engine is chosen when the program is lowered, at which
point the platform and the full batch are known.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters import batching, mlir

from jaxopt2.engines import pool
from jaxopt2.engines.choice import Choice, choose
from jaxopt2.engines.loop import Arrays, Batch, Loop, trace_loop

_trials = core.Primitive("jaxopt2_trials")
_trials.multiple_results = True


def run(
  init: Callable[[], Any],
  step: Callable[[Any], Any],
  done: Callable[[Any], jax.Array],
  finish: Callable[[Any], Any],
  engine: str = "auto",
) -> Any:
  """Steps `init()` until it is `done` and returns `finish` of it. Under `vmap`, `engine` does."""
  loop, operands, structure = trace_loop(init, step, done, finish)
  if any(part.jaxpr.effects for part in (loop.init, loop.step, loop.done, loop.finish)):
    if engine == "fused":
      raise ValueError(
        "The fused engine cannot run side effects such as callbacks, prints or collectives. "
        'Use engine="auto".'
      )
    return structure.unflatten(loop.run_one(*operands))
  batch = Batch((), ((),) * len(operands))
  return structure.unflatten(_trials.bind(*operands, loop=loop, batch=batch, engine=engine))


def explain(function: Callable[..., Any], *args: Any, platform: str | None = None) -> list[Choice]:
  """The engine that each solve in `function(*args)` would get, and why. Nothing is run.

  Example: `explain(jax.vmap(trial), keys)`. `platform` is "cpu" or "gpu"; by default JAX's own.
  """

  def solves(jaxpr: core.Jaxpr) -> Iterator[dict[str, Any]]:
    for eqn in jaxpr.eqns:
      if eqn.primitive is _trials:
        yield eqn.params
      for inner in core.jaxprs_in_params(eqn.params):
        yield from solves(inner)

  jaxpr = jax.make_jaxpr(function)(*args).jaxpr
  return [choose(**params, platform=platform or jax.default_backend()) for params in solves(jaxpr)]


def _output_types(*operands: Any, loop: Loop, batch: Batch, engine: str) -> list[Any]:
  return [jax.core.ShapedArray(batch.shape + y.shape, y.dtype) for y in loop.outputs]


def _add_axis(
  operands: Arrays, dims: Sequence[int | None], *, loop: Loop, batch: Batch, engine: str
) -> tuple[Arrays, list[int]]:
  size = next(x.shape[d] for x, d in zip(operands, dims, strict=True) if d is not None)
  moved = [x if d is None else jnp.moveaxis(x, d, 0) for x, d in zip(operands, dims, strict=True)]
  axes = tuple(
    (0,) * (d is not None) + tuple(axis + 1 for axis in inner)
    for d, inner in zip(dims, batch.axes, strict=True)
  )
  outputs = _trials.bind(*moved, loop=loop, batch=Batch((size, *batch.shape), axes), engine=engine)
  return outputs, [0] * len(outputs)


def _run_batch(loop: Loop, batch: Batch, engine: str, platform: str, *operands: Any) -> Arrays:
  choice = choose(loop, batch, engine, platform)
  return pool.run_pool(loop, batch, operands, choice.lanes)


def _lower(ctx: Any, *operands: Any, loop: Loop, batch: Batch, engine: str) -> Any:
  run = functools.partial(_run_batch, loop, batch, engine, ctx.module_context.platforms[0])
  return mlir.lower_fun(run, multiple_results=True)(ctx, *operands)


def _run_eagerly(*operands: jax.Array, **params: Any) -> Arrays:
  with jax.disable_jit(False):
    return jax.jit(functools.partial(_trials.bind, **params))(*operands)


_trials.def_impl(_run_eagerly)
_trials.def_abstract_eval(_output_types)
batching.primitive_batchers[_trials] = _add_axis
mlir.register_lowering(_trials, _lower)
