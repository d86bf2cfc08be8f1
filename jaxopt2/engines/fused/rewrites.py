"""JAX primitives that are expressed through others: a dot is a sum of products, a scan a loop."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxopt2.engines.fused import windows
from jaxopt2.engines.fused.expansions import EXPANSIONS
from jaxopt2.engines.fused.graph import Builder, Unsupported, Value
from jaxopt2.engines.fused.idioms import IDIOMS
from jaxopt2.engines.fused.ir import BOOL, I32

Values = list[Value]
Params = dict[str, Any]
Rewrite = Callable[[Builder, Values, Values, Params], Sequence[Value]]  # Inputs, output types.

# The ranks of each one's inputs and result, which a transformation such as vmap would change.
_SYMMETRIC = {
  "jaxopt2_symmetric_diagonal": "12",
  "jaxopt2_symmetric_product": "211",
  "jaxopt2_symmetric_update": "20(11)*2",
}


def _identity(graph: Builder, inputs: Values, types: Values, params: Params) -> Values:
  return inputs


def _call(graph: Builder, inputs: Values, types: Values, params: Params) -> Values:
  """The package's own functions are known by name."""
  name = str(params.get("name"))
  if name == "jaxopt2_unread":
    return [graph.unset(out) for out in types]
  # A GPU team shares out a whole matrix's rows, and one thread's columns would be another's rows.
  if name in _SYMMETRIC and graph.platform == "cpu":
    if not re.fullmatch(_SYMMETRIC[name], "".join(str(len(v.shape)) for v in (*inputs, *types))):
      raise Unsupported("a Symmetric takes one vector at a time, and has no derivative")
    return [graph.op(name.removeprefix("jaxopt2_"), inputs, types[0].shape, types[0].dtype)]
  return graph.inline(params.get("jaxpr") or params["call_jaxpr"], inputs)


def _expand(graph: Builder, inputs: Values, types: Values, params: Params) -> Values:
  """Newer JAX keeps einsum, ldexp and others whole until lowering, with a recipe for each."""
  recipe = params["_prim"]
  return graph.trace(lambda *flat: recipe.expand(*jax.tree.unflatten(recipe.in_tree, flat)), inputs)


def _reshape(graph: Builder, inputs: Values, types: Values, params: Params) -> Values:
  return [graph.reshape(inputs[0], types[0].shape)]


def _reordering_reshape(graph: Builder, inputs: Values, types: Values, params: Params) -> Values:
  x, order = inputs[0], params["dimensions"]
  if order is not None:
    x = graph.spread(x, [x.shape[axis] for axis in order], np.argsort(order).tolist())
  return [graph.reshape(x, types[0].shape)]


def _reverse(graph: Builder, inputs: Values, types: Values, params: Params) -> Values:
  (x,) = inputs
  flipped = [axis in params["dimensions"] for axis in range(len(x.shape))]
  starts = [(size - 1) * flip for size, flip in zip(x.shape, flipped, strict=True)]
  return [graph.slice(x, x.shape, starts, [-1 if flip else 1 for flip in flipped])]


def _split(graph: Builder, inputs: Values, types: Values, params: Params) -> Values:
  """Also unstack, whose pieces have length one and lose the axis."""
  (x,), axis = inputs, params["axis"]
  pieces, starts, shape = [], [0] * len(x.shape), list(x.shape)
  for piece, size in zip(types, params.get("sizes", [1] * len(types)), strict=True):
    shape[axis] = int(size)
    pieces.append(graph.reshape(graph.slice(x, shape, starts), piece.shape))
    starts[axis] += int(size)
  return pieces


def _stack(graph: Builder, inputs: Values, types: Values, params: Params) -> Values:
  (out,), axis = types, params["axis"]
  pieces = [graph.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in inputs]
  return [graph.op("concatenate", pieces, out.shape, out.dtype, dimension=axis)]


def _pad(graph: Builder, inputs: Values, types: Values, params: Params) -> Values:
  """Along a long axis it is quicker to copy than to ask of each element whether it is inside."""
  (x, filler), config = inputs, [tuple(map(int, sides)) for sides in params["padding_config"]]
  for axis, (before, after, between) in enumerate(config):
    if x.shape[axis] >= 64 and before + after and min(before, after) >= 0 and not between:
      sized = lambda size, x=x, axis=axis: (*x.shape[:axis], size, *x.shape[axis + 1 :])
      pieces = [graph.spread(filler, sized(before), ()), x, graph.spread(filler, sized(after), ())]
      shape, config[axis] = sized(before + x.shape[axis] + after), (0, 0, 0)
      x = graph.op("concatenate", pieces, shape, x.dtype, dimension=axis)
  if not any(map(any, config)):
    return [x]
  return [graph.op("pad", [x, filler], types[0].shape, x.dtype, padding_config=config)]


def _tile(graph: Builder, inputs: Values, types: Values, params: Params) -> Values:
  (x,) = inputs
  shape = [size for pair in zip(params["reps"], x.shape, strict=True) for size in pair]
  return [graph.reshape(graph.spread(x, shape, range(1, len(shape), 2)), types[0].shape)]


def _dot(graph: Builder, inputs: Values, types: Values, params: Params) -> Values:
  """Lines both operands up on the axes (batch, left, right, contracted), multiplies and sums."""
  (out,), (contracted, batch) = types, params["dimension_numbers"]
  if inputs[0].dtype.kind == "f" != out.dtype.kind:
    raise Unsupported(f"a dot product of floats that gives {out.dtype} is not supported")
  rank = len(out.shape)
  shape = [*out.shape, *(inputs[0].shape[axis] for axis in contracted[0])]
  factors, next_free = [], len(batch[0])
  for x, summed, shared in zip(inputs, contracted, batch, strict=True):
    axes = []
    for axis in range(len(x.shape)):
      if axis in shared or axis in summed:
        axes.append(list(shared).index(axis) if axis in shared else rank + list(summed).index(axis))
      else:
        axes.append(next_free)
        next_free += 1
    factors.append(graph.spread(graph.convert(x, out.dtype), shape, axes))
  times, plus = ("and", "or") if out.dtype == BOOL else ("mul", "add")
  return [graph.reduce(graph.op(times, factors, shape, out.dtype), plus, range(rank, len(shape)))]


def _idiomatic(name: str, graph: Builder, inputs: Values, types: Values, params: Params) -> Values:
  (out,) = types
  inputs = [graph.convert(x, out.dtype) for x in inputs]  # Factors and exponents may be narrower.
  shorter = IDIOMS[name](graph, *inputs)
  if shorter is not None and shorter.shape == out.shape:  # It may have missed a broadcast.
    return [shorter]
  return [graph.op(name, inputs, out.shape, out.dtype)]


def _reduction(combine: str) -> Rewrite:
  return lambda graph, inputs, types, params: [graph.reduce(inputs[0], combine, params["axes"])]


def _running(combine: str) -> Rewrite:
  return lambda graph, inputs, types, params: [
    graph.op("accumulate", inputs, types[0].shape, types[0].dtype, combine=combine, **params)
  ]


def _in_jax(function: Callable[..., Any]) -> Rewrite:
  return lambda graph, x, types, params: graph.trace(functools.partial(function, **params), x)


def _linear_solve(graph: Builder, inputs: Values, types: Values, params: Params) -> Values:
  """Four functions' constants come first. Only differentiation needs the other three."""
  counts = params["const_lengths"]
  constants = inputs[counts.matvec + counts.vecmat :][: counts.solve]
  return graph.inline(params["jaxprs"].solve, constants + inputs[sum(counts) :])


def _reduce_precision(graph: Builder, inputs: Values, types: Values, params: Params) -> Values:
  info = jnp.finfo(inputs[0].dtype)  # jax.checkpoint adds ones that round nothing.
  if params["exponent_bits"] < info.nexp or params["mantissa_bits"] < info.nmant:
    raise Unsupported("the primitive reduce_precision is not supported")
  return inputs


def _zeros(graph: Builder, inputs: Values, types: Values, params: Params) -> Values:
  return [graph.full(out, 0) for out in types]


def _cond(graph: Builder, inputs: Values, types: Values, params: Params) -> Values:
  (index, *operands), branches = inputs, params["branches"]
  if choices := params.get("branches_platforms"):  # The default, None, comes last.
    for branch, platforms in zip(branches, choices, strict=True):
      if platforms is None or graph.platform in platforms:
        return graph.inline(branch, operands)
    raise Unsupported(f"lax.platform_dependent has no branch for {graph.platform}")
  regions = [graph.region((), functools.partial(graph.inline, b, operands)) for b in branches]
  return graph.cond(index, regions)


def _runs_once(test: core.Jaxpr, body: core.Jaxpr) -> bool:
  """Whether a loop is a branch, as from `trees.when`: its test is a flag that its body clears."""
  flag, cleared = test.invars[-len(body.outvars)], body.outvars[0]
  return test.outvars[0] is flag and isinstance(cleared, core.Literal) and not cleared.val


def _while(graph: Builder, inputs: Values, types: Values, params: Params) -> Values:
  first, last = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
  test = lambda carried: graph.inline(params["cond_jaxpr"], inputs[:first] + carried)
  body = lambda carried: graph.inline(params["body_jaxpr"], inputs[first:last] + carried)
  if _runs_once(params["cond_jaxpr"].jaxpr, params["body_jaxpr"].jaxpr):
    branches = (
      graph.region((), lambda: inputs[last:]),
      graph.region((), lambda: body(inputs[last:])),
    )
    return graph.cond(graph.convert(inputs[last], I32), branches)
  axes = range(len(params["cond_jaxpr"].out_avals[0].shape))
  if not axes:
    return graph.loop(inputs[last:], test, body)

  # After a vmap inside the objective the test is an array, and each row stops in its own time.
  def advance_rows(carried: Values) -> Values:
    (going,) = test(carried)
    return [
      graph.op("select_n", [graph.spread(going, old.shape, axes), old, new], old.shape, old.dtype)
      for old, new in zip(carried, body(carried), strict=True)
    ]

  return graph.loop(inputs[last:], lambda c: [graph.reduce(test(c)[0], "or", axes)], advance_rows)


def _scan(graph: Builder, inputs: Values, types: Values, params: Params) -> Values:
  body, length = params["jaxpr"], params["length"]
  # JAX versions name the groups differently, but scanned arrays always have one more axis.
  unscanned = lambda outer, inner: sum(
    len(x.shape) == len(y.shape) for x, y in zip(outer, inner, strict=True)
  )
  fixed, carries = unscanned(inputs, body.in_avals), unscanned(types, body.out_avals)
  zero = graph.constant(0, I32)

  def advance(row: Value, carried: Values) -> Values:
    if params["reverse"]:
      row = graph.op("sub", [graph.constant(length - 1, I32), row], (), I32)
    at = lambda x: [row] + [zero] * (len(x.shape) - 1)
    take = lambda x: graph.op("dynamic_slice", [x, *at(x)], (1, *x.shape[1:]), x.dtype)
    rows = [graph.reshape(take(x), x.shape[1:]) for x in inputs[fixed:]]
    results = graph.inline(body, inputs[: fixed - carries] + carried[:carries] + rows)
    for i, ys in enumerate(carried[carries:], carries):
      y = graph.reshape(results[i], (1, *ys.shape[1:]))
      results[i] = graph.op("dynamic_update_slice", [ys, y, *at(ys)], ys.shape, ys.dtype)
    return results

  initial = [*inputs[fixed - carries : fixed], *map(graph.unset, types[carries:])]
  return graph.repeat(length, initial, advance)


_CALLS = "jit closed_call eval_jaxpr custom_jvp_call custom_vjp_call remat2"
_NO_EFFECT = """copy device_put stage stop_gradient name optimization_barrier pvary reshard
  sharding_constraint"""

REWRITES: dict[str, Rewrite] = {
  **dict.fromkeys(_CALLS.split(), _call),
  **dict.fromkeys(_NO_EFFECT.split(), _identity),
  "call_hi_primitive": _expand,
  "reduce_precision": _reduce_precision,
  "empty": _zeros,
  "empty2": _zeros,
  "convert_element_type": lambda graph, x, out, _: [graph.convert(x[0], out[0].dtype)],
  **{name: functools.partial(_idiomatic, name) for name in IDIOMS},
  "reshape": _reordering_reshape,
  "squeeze": _reshape,
  "broadcast_in_dim": lambda graph, x, out, params: [
    graph.spread(x[0], out[0].shape, params["broadcast_dimensions"])
  ],
  "transpose": lambda graph, x, out, params: [
    graph.spread(x[0], out[0].shape, np.argsort(params["permutation"]).tolist())
  ],
  "slice": lambda graph, x, out, params: [
    graph.slice(x[0], out[0].shape, params["start_indices"], params["strides"])
  ],
  "rev": _reverse,
  "split": _split,
  "unstack": _split,
  "stack": _stack,
  "pad": _pad,
  "tile": _tile,
  "dot_general": _dot,
  "reduce_sum": _reduction("add"),
  "reduce_prod": _reduction("mul"),
  **{f"reduce_{name}": _reduction(name) for name in ("max", "min", "and", "or", "xor")},
  **{name: _in_jax(function) for name, function in EXPANSIONS.items()},
  "custom_linear_solve": _linear_solve,
  "conv_general_dilated": windows.convolve,
  "reduce_window_sum": functools.partial(windows.pool, "add"),
  **{f"reduce_window_{name}": functools.partial(windows.pool, name) for name in ("max", "min")},
  "cumsum": _running("add"),
  "cumprod": _running("mul"),
  "cummax": _running("max"),
  "cummin": _running("min"),
  "cond": _cond,
  "while": _while,
  "scan": _scan,
}
