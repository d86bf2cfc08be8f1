"""The compiler's view of a program: a flat graph, without repeated or dead work.

Nested regions use outer values directly, so only a loop's carried values are passed in.
"""

import dataclasses
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

_RECENT = 64  # Operations that a rewrite may look back over.


class Unsupported(ValueError):
  """The fused engine cannot run this program. The message says why."""


@dataclasses.dataclass(eq=False)
class Value:
  shape: tuple[int, ...]
  dtype: Any
  op: "Op | None" = dataclasses.field(default=None, repr=False)
  constant: np.ndarray | None = None

  @property
  def size(self) -> int:
    return math.prod(self.shape)

  @property
  def is_unset(self) -> bool:
    return self.op is not None and self.op.name == "unset"


@dataclasses.dataclass(eq=False)
class Region:
  """A straight run of operations. A loop's body has its carried values as `params`."""

  params: list[Value]
  ops: list["Op"]
  results: list[Value]

  def walk(self) -> Iterator["Op"]:
    for op in self.ops:
      yield op
      for region in op.regions:
        yield from region.walk()


@dataclasses.dataclass(eq=False)
class Op:
  """`cond` has an index as input and a region a branch. `while` has a test and a body."""

  name: str
  inputs: list[Value]
  params: dict[str, Any]
  outputs: list[Value] = dataclasses.field(default_factory=list)
  regions: list[Region] = dataclasses.field(default_factory=list)


def value_like(typed: Any) -> Value:
  return Value(tuple(typed.shape), typed.dtype)


class Builder:
  """Appends operations to the region being built. `rewrites` expands primitives by name."""

  def __init__(self, rewrites: Mapping[str, Callable[..., Sequence[Value]]], platform: str):
    self._rewrites, self.platform = rewrites, platform
    self._ops: list[Op] = []
    self._known: dict[Hashable, Value] = {}
    self._constants: dict[Hashable, Value] = {}

  @property
  def constants(self) -> list[Value]:
    return list(self._constants.values())

  def region(self, params: Sequence[Value], build: Callable[[], Sequence[Value]]) -> Region:
    outer = self._ops, self._known
    self._ops, self._known = [], dict(self._known)
    results = list(build())
    region = Region(list(params), self._ops, results)
    self._ops, self._known = outer
    return region

  def constant(self, array: Any, dtype: Any) -> Value:
    if jax.dtypes.issubdtype(dtype, jax.dtypes.extended) or isinstance(array, jax.core.Tracer):
      raise Unsupported(f"a constant of type {dtype} is not supported")
    array = np.asarray(array).astype(dtype)
    key = array.shape, array.dtype, array.tobytes()
    return self._constants.setdefault(key, Value(array.shape, array.dtype, constant=array))

  def op(
    self, name: str, inputs: Sequence[Value], shape: Sequence[int], dtype: Any, /, **params: Any
  ) -> Value:
    key = name, tuple(inputs), tuple(shape), dtype, repr(params)
    if key not in self._known:
      op = Op(name, list(inputs), params)
      (self._known[key],) = self._append(op, [Value(tuple(map(int, shape)), dtype)])
    return self._known[key]

  def results_of(self, name: str) -> Iterator[Value]:
    """Of the latest few operations in this region, those of that name."""
    return (op.outputs[0] for op in self._ops[-_RECENT:] if op.name == name)

  def _append(self, op: Op, outputs: list[Value]) -> list[Value]:
    op.outputs = outputs
    for value in outputs:
      value.op = op
    self._ops.append(op)
    return outputs

  def inline(self, closed: Any, arguments: Sequence[Value]) -> list[Value]:
    jaxpr, consts = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
    values = dict(zip(jaxpr.invars, arguments, strict=True))
    for var, const in zip(jaxpr.constvars, consts, strict=True):
      values[var] = self.constant(const, var.aval.dtype)
    read: Any = lambda v: (
      self.constant(v.val, value_like(v.aval).dtype) if isinstance(v, core.Literal) else values[v]
    )
    for eqn in jaxpr.eqns:
      name, inputs = eqn.primitive.name, [read(v) for v in eqn.invars]
      if not all(hasattr(v.aval, "dtype") for v in eqn.outvars):
        raise Unsupported(f"the primitive {name} is not supported")
      types = [value_like(v.aval) for v in eqn.outvars]
      if name in self._rewrites:
        outputs = self._rewrites[name](self, inputs, types, eqn.params)
      elif len(types) == 1:
        outputs = [self.op(name, inputs, types[0].shape, types[0].dtype, **eqn.params)]
      else:
        outputs = self._append(Op(name, inputs, {}), types)
      values.update(zip(eqn.outvars, outputs, strict=True))
    return [read(v) for v in jaxpr.outvars]

  def trace(self, function: Callable[..., Any], inputs: Sequence[Value]) -> list[Value]:
    shapes = [jax.ShapeDtypeStruct(v.shape, v.dtype) for v in inputs]
    return self.inline(jax.make_jaxpr(function)(*shapes), inputs)

  def convert(self, x: Value, dtype: Any) -> Value:
    return x if x.dtype == dtype else self.op("convert_element_type", [x], x.shape, dtype)

  def reshape(self, x: Value, shape: Sequence[int]) -> Value:
    if x.op is not None and x.op.name == "reshape":
      x = x.op.inputs[0]
    return x if x.shape == tuple(shape) else self.op("reshape", [x], shape, x.dtype)

  def spread(self, x: Value, shape: Sequence[int], axes: Sequence[int]) -> Value:
    """Broadcasts or transposes: axis i of `x` becomes `axes[i]`."""
    if x.size == math.prod(shape) and list(axes) == sorted(axes):
      return self.reshape(x, shape)
    return self.op("spread", [x], shape, x.dtype, axes=tuple(map(int, axes)))

  def slice(
    self, x: Value, shape: Sequence[int], starts: Sequence[int], strides: Any = None
  ) -> Value:
    strides = tuple(strides or [1] * len(shape))
    if x.shape == tuple(shape) and set(strides) <= {1}:
      return x
    return self.op("slice", [x], shape, x.dtype, starts=tuple(map(int, starts)), strides=strides)

  def reduce(self, x: Value, combine: str, axes: Sequence[int]) -> Value:
    shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
    if x.size == math.prod(shape):
      return self.reshape(x, shape)
    return self.op("reduce", [x], shape, x.dtype, combine=combine, axes=tuple(sorted(axes)))

  def cond(self, index: Value, branches: Sequence[Region]) -> list[Value]:
    """A result that is the same in all branches does not go through the operation."""
    choices = list(zip(*(branch.results for branch in branches), strict=True))
    inside = {op for branch in branches for op in branch.ops}
    for i, choice in enumerate(choices):
      given = [value for value in choice if not value.is_unset]
      if len(set(given)) == 1 and given[0].op not in inside:
        choices[i] = (given[0],) * len(choice)
    differing = list(dict.fromkeys(c for c in choices if len(set(c)) > 1))
    for i, branch in enumerate(branches):
      branch.results = [choice[i] for choice in differing]
    op = Op("cond", [index], {}, regions=list(branches))
    merged = dict(
      zip(differing, self._append(op, [value_like(c[0]) for c in differing]), strict=True)
    )
    return [merged.get(choice, choice[0]) for choice in choices]

  def loop(
    self,
    initial: Sequence[Value],
    test: Callable[[list[Value]], Sequence[Value]],
    body: Callable[[list[Value]], Sequence[Value]],
    trips: int | None = None,
  ) -> list[Value]:
    carried = [value_like(value) for value in initial]
    regions = [
      self.region(carried, lambda: test(carried)),
      self.region(carried, lambda: body(carried)),
    ]
    op = Op("while", list(initial), {"trips": trips}, regions=regions)
    return self._append(op, [value_like(value) for value in initial])

  def repeat(
    self,
    trips: int,
    initial: Sequence[Value],
    body: Callable[[Value, list[Value]], Sequence[Value]],
  ) -> list[Value]:
    """A loop whose body also gets the count of passes so far."""
    zero, one, last = (self.constant(n, np.int32) for n in (0, 1, trips))
    test = lambda carried: [self.op("lt", [carried[0], last], (), np.dtype(bool))]
    advance = lambda c: [self.op("add", [c[0], one], (), one.dtype), *body(c[0], c[1:])]
    return self.loop([zero, *initial], test, advance, trips)[1:] if trips else list(initial)

  def full(self, like: Value, number: Any) -> Value:
    return self.spread(self.constant(np.array(number), like.dtype), like.shape, ())

  def unset(self, like: Value) -> Value:
    """An array that will be overwritten before it is read."""
    return self.op("unset", [], like.shape, like.dtype)


def prune(region: Region, needed: set[Value] | None = None) -> set[Value]:
  """Drops operations that no result depends on. Returns every value still read."""
  needed = set() if needed is None else needed
  needed.update(region.results)
  kept = []
  for op in reversed(region.ops):
    used = [value in needed for value in op.outputs]
    if not any(used):
      continue
    if op.name in ("cond", "joined"):
      only = lambda values, used=used: [v for v, keep in zip(values, used, strict=True) if keep]
      op.outputs = only(op.outputs)
      op.inputs = only(op.inputs) if op.name == "joined" else op.inputs
      for branch in op.regions:
        branch.results = only(branch.results)
    for inner in op.regions:
      prune(inner, needed)
    needed.update(op.inputs)
    kept.append(op)
  region.ops = kept[::-1]
  return needed
