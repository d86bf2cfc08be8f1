"""Shorter forms of what JAX's activations, losses and derivatives are written with.

Each rule takes an operation's inputs, and gives its result or None if they are not of its form.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxopt2.engines.fused.graph import Builder, Value

_UNROLLED = 4  # Elements, whose places are then known at no cost.


def _inputs(value: Value, *names: str) -> list[Value]:
  """Follows first inputs back through these operations, to the last one's inputs; else empty."""
  inputs: list[Value] = []
  for name in names:
    if value.op is None or value.op.name != name:
      return []
    inputs = value.op.inputs
    value = inputs[0]
  return inputs


def _number(value: Value) -> float | None:
  """What every element is, if that is plain to see."""
  if inputs := _inputs(value, "spread") or _inputs(value, "reshape"):
    return _number(inputs[0])
  if inputs := _inputs(value, "convert_element_type") or _inputs(value, "sub"):
    if all(x.constant is not None and x.size == 1 for x in inputs):
      first, *rest = (np.asarray(x.constant).astype(value.dtype).item() for x in inputs)
      return first - sum(rest)
  return value.constant.item() if value.constant is not None and value.size == 1 else None


def _small_power(graph: Builder, x: Value, y: Value) -> Value | None:
  """x ** 2.0, and the x ** (2.0 - 1) in its derivative."""
  if (exponent := _number(y)) in (0, 1, 2, 3):
    return graph.op("integer_pow", [x], x.shape, x.dtype, y=int(exponent))
  return None


def _sigmoid_slope(graph: Builder, x: Value, y: Value) -> Value | None:
  """s (1 - s)"""
  match _inputs(y, "sub"):
    case [one, other] if other is x and _inputs(x, "logistic") and _number(one) == 1:
      return graph.op("times_complement", [x], x.shape, x.dtype)
  return None


def _softplus_tail(graph: Builder, x: Value) -> Value | None:
  """log1p(exp(-|t|)), as in softplus, log_sigmoid and logaddexp."""
  inputs = _inputs(x, "exp", "neg", "abs")
  return graph.op("softplus_tail", [_unsigned(inputs[0])], x.shape, x.dtype) if inputs else None


def _unsigned(value: Value) -> Value:
  """A simpler value of the same magnitude, which both halves of a cross-entropy then share."""
  while True:
    match _inputs(value, "neg") or _inputs(value, "sub"):
      case [inner]:
        value = inner
      case [inner, zero] if _number(zero) == 0 and inner.shape == value.shape:
        value = inner
      case _:
        return value


def _shifted_again(graph: Builder, difference: Value) -> Value | None:
  """exp(x - m), after exp(x - where(isfinite(m), m, 0)): logsumexp and then its derivative."""
  if not (inputs := _inputs(difference, "sub")):
    return None
  x, shift = inputs
  bare = lambda value: (_inputs(value, "reshape") or [value])[0]
  for earlier in graph.results_of("exp"):
    match _inputs(earlier, "exp", "sub"):
      case [other, guarded] if other is x and guarded.shape == shift.shape:
        choice = _inputs(bare(guarded), "select_n")
        if len(choice) == 3 and choice[2] is bare(shift):
          if _inputs(choice[0], "is_finite") == [choice[2]]:
            return graph.trace(_unless_infinite, [earlier, difference, shift])[0]
  return None


def _unless_infinite(power: jax.Array, difference: jax.Array, shift: jax.Array) -> jax.Array:
  """With an infinite shift the difference is infinite or NaN, so its exponential is known."""
  return jnp.where(jnp.isfinite(shift), power, jnp.where(difference < 0, 0, difference))


def _gradient_of_slices(graph: Builder, x: Value, y: Value) -> Value | None:
  """x + pad(rows): only those rows change, and no element need ask whether it is among them."""
  if graph.platform != "cpu" or x.shape != y.shape:
    return None
  for total, padded in (x, y), (y, x):
    if rows := _padded_rows(padded):
      if _padded_rows(total):
        total = _gradient_of_slices(graph, graph.full(total, 0), total) or total
      return graph.op("add_update", [total, rows[0]], x.shape, x.dtype, first=rows[1])
  return None


def _padded_rows(value: Value) -> tuple[Value, int] | None:
  """The array that `value` has between rows of zeros, and where it begins."""
  match _inputs(value, "pad"):
    case [rows, filler] if value.op and value.size > _UNROLLED and _number(filler) == 0:
      (before, after, between), *others = value.op.params["padding_config"]
      if min(before, after) >= 0 and not between and not any(map(any, others)):
        return rows, before
  return None


IDIOMS: dict[str, Callable[..., Value | None]] = {
  "add_any": _gradient_of_slices,
  "mul": _sigmoid_slope,
  "log1p": _softplus_tail,
  "pow": _small_power,
  "exp": _shifted_again,
}
