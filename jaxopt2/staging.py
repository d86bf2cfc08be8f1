"""Turns a closure into a pure, hashable function of the arrays it closes over."""

import functools
import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jaxopt2.experimental import check_varying_axes, jax_cache
from jaxopt2.snapshot import MAX_BYTES, snapshot
from jaxopt2.trees import full_precision


class Staged:
  """A traced function. Two are equal when they compute the same thing, so `jit` reuses its work.

  Comparing programs, not Python functions, means that a new lambda does not recompile and that a
  changed global variable is never missed.
  """

  def __init__(self, jaxpr: core.Jaxpr, out_tree: Any):
    self.jaxpr = jaxpr
    self.out_tree = out_tree

  def __call__(self, captured: Sequence[Any], *args: Any) -> Any:
    outputs = jax.core.eval_jaxpr(self.jaxpr, (), *captured, *jax.tree.leaves(args))
    return jax.tree.unflatten(self.out_tree, outputs)

  @functools.cached_property
  def out_shapes(self) -> Any:
    return jax.tree.unflatten(self.out_tree, [shape_of(v.aval) for v in self.jaxpr.outvars])

  @property
  def has_custom_vjp(self) -> bool:
    return _uses(self.jaxpr, "custom_vjp_call")

  @functools.cached_property
  def _key(self) -> tuple[int, Hashable]:
    key: Hashable = (_fingerprint(self.jaxpr), self.out_tree)
    custom = (e for e in _unjitted_equations(self.jaxpr) if e.primitive.name in _CUSTOM_DERIVATIVES)
    if not all(map(_library_rule, custom)):
      try:
        key = (key, _fingerprint(_pullback(self.jaxpr)))
      except Exception:  # Some output has no reverse derivative, so the rules cannot be compared.
        key = object()
    return hash(key), key

  def __hash__(self) -> int:
    return self._key[0]

  def __eq__(self, other: object) -> bool:
    return self is other or (isinstance(other, Staged) and self._key == other._key)


def shape_of(array: Any) -> jax.ShapeDtypeStruct:
  return jax.ShapeDtypeStruct(array.shape, array.dtype)


def stage(function: Callable[..., Any], *args: Any) -> tuple[Staged, list[Any]]:
  """Returns `(staged, captured)` such that `staged(captured, *args) == function(*args)`."""
  # The lambda defeats JAX's cache of traces, which would keep stale closed-over values.
  with check_varying_axes(False):  # See `engines.within_shard`.
    closed, shapes = jax.make_jaxpr(lambda *a: function(*a), return_shape=True)(*args)
  body = closed.jaxpr
  inputs = [*body.constvars, *body.invars]
  names = body.debug_info._replace(arg_names=None)
  jaxpr = core.Jaxpr((), inputs, body.outvars, body.eqns, body.effects, names)
  return Staged(jaxpr, jax.tree.structure(shapes)), list(closed.consts)


@jax_cache(max_size=32)  # It tells JAX's settings apart, and `jax.clear_caches` empties it.
def _remembered(key: Hashable) -> list[tuple[Staged, list[Any]]]:
  """A place for the trace that goes with `key`."""
  return []


def _bytes(arrays: Sequence[Any]) -> int:
  return sum(x.size * x.dtype.itemsize for x in map(jax.typeof, arrays))


def stage_unless_unchanged(
  function: Callable[..., Any], data: list[Any], params: Any
) -> tuple[Staged, list[Any]]:
  """`stage`, which takes far longer than a small solve, skipped where it would give the same.

  Only the shapes and dtypes of `params` count. Matrix products are at full precision.
  """

  def trace() -> tuple[Staged, list[Any]]:
    with full_precision():
      return stage(function, data, jax.tree.map(shape_of, params))

  leaves, structure = jax.tree.flatten(params)
  traced = lambda arrays: any(isinstance(x, jax.core.Tracer) for x in arrays)
  before = None if traced(data + leaves) else snapshot((function, structure))
  if before is None:
    return trace()
  types = *map(jax.typeof, data), *((x.shape, x.dtype) for x in leaves)
  place = _remembered((before, types))
  if not place:
    staged, captured = trace()
    if staged.jaxpr.effects or traced(captured) or _bytes(captured) > MAX_BYTES:
      return staged, captured
    if snapshot((function, structure)) != before:  # It has side effects.
      return staged, captured
    # NumPy arrays may be written to later.
    place.append((staged, [x if isinstance(x, jax.Array) else np.array(x) for x in captured]))
  return place[0]


_CUSTOM_DERIVATIVES = ("custom_jvp_call", "custom_vjp_call")


def _library_rule(eqn: core.JaxprEqn) -> str | None:
  """Where JAX's own derivative rule is defined, which identifies it; None for anyone else's."""
  rule = eqn.params.get("jvp_jaxpr_fun")
  source = rule and rule.debug_info.func_filename or ""
  # That module holds only the wrapper of `defjvps`, whose rules may be anyone's.
  known = source.startswith(jax.__path__[0] + os.sep) and "custom_derivatives" not in source
  return rule.debug_info.func_src_info if rule and known else None


def _uses(jaxpr: core.Jaxpr, primitive: str) -> bool:
  inner = (part for eqn in jaxpr.eqns for part in core.jaxprs_in_params(eqn.params))
  here = any(eqn.primitive.name == primitive for eqn in jaxpr.eqns)
  return here or any(_uses(part, primitive) for part in inner)


def _unjitted_equations(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
  for eqn in jaxpr.eqns:
    yield eqn
    if eqn.primitive.name != "jit":
      for inner in core.jaxprs_in_params(eqn.params):
        yield from _unjitted_equations(inner)


def _pullback(jaxpr: core.Jaxpr) -> core.ClosedJaxpr:
  """A program in which the custom derivative rules, opaque Python in `jaxpr`, are spelt out."""

  def pull(*inputs: Any) -> Any:
    outputs, vjp = jax.vjp(lambda *a: jax.core.eval_jaxpr(jaxpr, (), *a), *inputs)
    zeros = lambda y: np.zeros(y.shape, jax.dtypes.float0)
    return vjp([y if jax.dtypes.issubdtype(y.dtype, np.inexact) else zeros(y) for y in outputs])

  return jax.make_jaxpr(pull)(*[shape_of(v.aval) for v in jaxpr.invars])


class _Same:
  """Compares by identity, and keeps its object alive so that the identity is not reused."""

  __slots__ = ("value",)

  def __init__(self, value: Any):
    self.value = value

  def __hash__(self) -> int:
    return id(self.value)

  def __eq__(self, other: object) -> bool:
    return isinstance(other, _Same) and self.value is other.value


def _fingerprint(value: Any) -> Hashable:
  if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
    consts = tuple(map(_Same, getattr(value, "consts", ())))
    return _jaxpr_fingerprint(getattr(value, "jaxpr", value)), consts
  if isinstance(value, tuple | list):
    return tuple(map(_fingerprint, value))
  return value if isinstance(value, Hashable) else _Same(value)


def _jaxpr_fingerprint(jaxpr: core.Jaxpr) -> Hashable:
  inputs = [*jaxpr.constvars, *jaxpr.invars]
  numbers = {var: i for i, var in enumerate(inputs)}

  def atom(v: Any) -> Hashable:
    return (v.aval, np.asarray(v.val).tobytes()) if isinstance(v, core.Literal) else numbers[v]

  steps = []
  for eqn in jaxpr.eqns:
    params: Hashable
    if eqn.primitive.name == "jit":
      params = _Same(eqn.params["jaxpr"])  # JAX caches these traces itself.
    elif eqn.primitive.name in _CUSTOM_DERIVATIVES:
      params = _fingerprint(eqn.params["call_jaxpr"]), _library_rule(eqn)
    else:
      params = _fingerprint(list(eqn.params.items()))
    steps.append((eqn.primitive, params, tuple(map(atom, eqn.invars))))
    for var in eqn.outvars:
      numbers[var] = len(numbers)
  return tuple(v.aval for v in inputs), tuple(steps), tuple(map(atom, jaxpr.outvars))
