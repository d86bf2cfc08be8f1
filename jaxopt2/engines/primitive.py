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
from jax.interpreters import ad, batching, mlir

from jaxopt2 import experimental
from jaxopt2.engines import pool, sharding
from jaxopt2.engines.choice import Choice, Plan, plan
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
    if engine.startswith("fused"):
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
  return [found.choice for found in plans(function, *args, platform=platform)]


def plans(function: Callable[..., Any], *args: Any, platform: str | None = None) -> list[Plan]:
  def solves(jaxpr: core.Jaxpr) -> Iterator[dict[str, Any]]:
    for eqn in jaxpr.eqns:
      if eqn.primitive is _trials:
        yield eqn.params
      for inner in core.jaxprs_in_params(eqn.params):
        yield from solves(inner)

  jaxpr = jax.make_jaxpr(function)(*args).jaxpr
  platform = platform or jax.default_backend()
  return [
    plan(**params, platform="cuda" if platform == "gpu" else platform) for params in solves(jaxpr)
  ]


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


def _differentiate(
  primals: Arrays, tangents: Sequence[Any], *, loop: Loop, batch: Batch, engine: str
) -> tuple[Arrays, Arrays]:
  """Forwards through the steps, in plain JAX."""
  run = lambda *operands: pool.run_vmapped(loop, batch, operands)
  return jax.jvp(run, tuple(primals), tuple(map(ad.instantiate_zeros, tangents)))


def _lower(ctx: Any, *operands: Any, loop: Loop, batch: Batch, engine: str) -> Any:
  platform, context = ctx.module_context.platforms[0], ctx.module_context.axis_context
  devices = context.mesh.size if hasattr(context, "mesh") else getattr(context, "num_devices", 1)

  # Inside `shard_map` the batch is one device's share already.
  divided = hasattr(context, "mesh") and set(context.mesh.axis_names) <= set(context.manual_axes)
  if devices > 1 and not divided and not batch.shape and engine == "auto":
    engine = "vmap"  # XLA shares one trial's arrays among devices. A kernel would gather them.
  if ctx.module_context.lowering_parameters.for_export and engine == "auto":
    engine = "pool"  # A kernel lives only in this process.

  def run(batch: Batch, operands: Arrays) -> Arrays:
    _, kernel, lanes = plan(loop=loop, batch=batch, engine=engine, platform=platform)
    if kernel is None:
      return pool.run_pool(loop, batch, operands, lanes)
    return batch.unflatten(kernel.launch(operands, min(devices, jax.local_device_count())))

  function: Callable[..., Arrays] = lambda *operands: run(batch, operands)
  if devices > 1 and batch.shape and batch.size and not divided:
    # Planning here also raises any error before XLA would wrap it.
    fused = plan(loop=loop, batch=batch, engine=engine, platform=platform).kernel is not None
    # A loop traced on explicit axes names the mesh in its types, so JAX cannot run it per device.
    if fused or not any(x.sharding.mesh.explicit_axes for x in ctx.avals_in):
      function = sharding.on_each_device(run, loop, batch)
  ctx = ctx.replace(avals_in=[jax.core.ShapedArray(x.shape, x.dtype) for x in ctx.avals_in])
  with experimental.check_varying_axes(False):
    return mlir.lower_fun(function, multiple_results=True)(ctx, *operands)


def _run_eagerly(*operands: jax.Array, **params: Any) -> Arrays:
  with jax.disable_jit(False):
    return jax.jit(functools.partial(_trials.bind, **params))(*operands)


_trials.def_impl(_run_eagerly)
_trials.def_abstract_eval(lambda *x, loop, batch, engine: sharding.output_types(loop, batch, x))
batching.primitive_batchers[_trials] = _add_axis
ad.primitive_jvps[_trials] = _differentiate
mlir.register_lowering(_trials, _lower)
experimental.prim_requires_devices_during_lowering.add(_trials)
