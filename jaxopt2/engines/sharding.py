"""Keeps a sharded batch sharded: each device runs its own trials, with no communication."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from jaxopt2.engines.loop import Arrays, Batch, Loop
from jaxopt2.experimental import (
  ArrayMapping,
  SdyShardingRule,
  check_varying_axes,
  custom_partitioning,
)


def _batch_spec(batch: Batch, specs: list[PartitionSpec]) -> list[Any]:
  """For each axis of the batch, the mesh axes that the operands are split over along it."""
  split: list[Any] = [None] * len(batch.shape)
  for spec, axes in zip(specs, batch.axes, strict=True):
    for axis, mesh_axes in zip(axes, spec, strict=False):
      split[axis] = split[axis] or mesh_axes
  return split


def output_types(loop: Loop, batch: Batch, operands: tuple[Any, ...]) -> list[Any]:
  """The results' abstract values, which carry the sharding on a mesh with explicit axes."""
  split = _batch_spec(batch, [x.sharding.spec for x in operands])
  meshes = (x.sharding.mesh for x in operands if not x.sharding.mesh.empty)
  mesh = next(meshes, jax.sharding.get_abstract_mesh())
  sharding = lambda y: NamedSharding(mesh, PartitionSpec(*split, *[None] * len(y.shape)))
  return [
    jax.core.ShapedArray(batch.shape + y.shape, y.dtype, sharding=sharding(y)) for y in loop.outputs
  ]


def within_shard(function: Callable[..., Any], *args: Any) -> Any:
  """`function(*args)`, free of `shard_map`'s tracking of which values differ between devices.

  Otherwise every method would have to mark its constants. The result differs if any argument does.
  """
  traced = [x for x in jax.tree.leaves(args) if isinstance(x, jax.core.Tracer)]
  varying = frozenset().union(*(jax.typeof(x).manual_axis_type.varying for x in traced))
  if not varying:
    return function(*args)
  with check_varying_axes(False):
    # Any operation here gives a result that has forgotten the axes.
    result = function(*jax.tree.map(lambda x: jnp.asarray(x)[None][0], args))
  return jax.tree.map(lambda y: lax.pcast(y, tuple(varying), to="varying"), result)


def on_each_device(
  run: Callable[[Batch, Arrays], Arrays], loop: Loop, batch: Batch
) -> Callable[..., Arrays]:
  """Makes `run(batch, operands)` divisible along the batch's axes, and along no others."""
  every_axis = tuple(range(len(batch.shape)))
  arrays = [*zip(batch.axes, loop.operands, strict=True), *((every_axis, y) for y in loop.outputs)]
  whole = [[f"whole{i}_{d}" for d in range(len(x.shape))] for i, (_, x) in enumerate(arrays)]
  mappings = tuple(
    ArrayMapping(*(f"trial{axis}" for axis in axes), *names)
    for (axes, _), names in zip(arrays, whole, strict=True)
  )
  count = len(loop.operands)
  rule = SdyShardingRule(
    mappings[:count], mappings[count:], need_replication_factors=tuple(sum(whole, []))
  )

  def run_locally(*operands: jax.Array) -> Arrays:
    sizes = {
      a: n
      for x, axes in zip(operands, batch.axes, strict=True)
      for a, n in zip(axes, x.shape, strict=False)
    }
    local = Batch(tuple(sizes[axis] for axis in every_axis), batch.axes)
    # The inner jit holds the constants, which a partitioned function may not close over.
    with jax.sharding.use_abstract_mesh(AbstractMesh((), ())):
      return tuple(jax.jit(lambda *operands: run(local, operands))(*operands))

  def partition(mesh: Any, operands: Any, results: Any) -> Any:
    split = [*getattr(results[0].sharding, "spec", ()), *[None] * len(every_axis)]
    shardings = tuple(
      NamedSharding(mesh, PartitionSpec(*(split[a] for a in axes))) for axes, _ in arrays
    )
    return mesh, run_locally, shardings[count:], shardings[:count]

  divisible = custom_partitioning(run_locally)
  divisible.def_partition(partition, sharding_rule=rule)
  return divisible
