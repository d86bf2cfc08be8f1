"""Checks what the caller passed and puts it in the form that the driver takes."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxopt2.methods.base import Method, check_range
from jaxopt2.staging import Staged, stage_unless_unchanged

MAX_EVALUATIONS = 2**31 - 1
_READY = {x64: {(np.dtype(t), False) for t in ["f4", "f8"][: 1 + x64]} for x64 in (False, True)}


def _is_number_list(node: Any) -> bool:
  is_number = lambda item: isinstance(item, numbers.Number) or _is_number_list(item)
  return isinstance(node, list) and bool(node) and all(map(is_number, node))


def _is_ready(leaves: list[Any]) -> bool:
  """The usual case, seen quickly: the checks below take as long as a small solve."""
  types = {(x.dtype, x.weak_type) if isinstance(x, jax.Array) else None for x in leaves}
  return len(types) == 1 and types <= _READY[jax.enable_x64.value] and any(x.size for x in leaves)


def float_params(params: Any) -> Any:
  """`params` with every leaf an array of one float dtype. A list of numbers is one array."""
  leaves, structure = jax.tree.flatten(params, is_leaf=_is_number_list)
  if _is_ready(leaves):
    return params
  dtypes = []
  for leaf in leaves:
    if not isinstance(leaf, numbers.Number | list | np.ndarray | np.generic | jax.Array):
      raise TypeError(
        f"params must hold only real arrays, but one leaf is a {type(leaf).__name__}. "
        "Close over it or pass it in args."
      )
    dtype = leaf.dtype if hasattr(leaf, "dtype") else np.asarray(leaf).dtype
    if jnp.issubdtype(dtype, jnp.complexfloating):
      raise TypeError("params are complex. Pass the real and imaginary parts as separate arrays.")
    if jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4:
      raise TypeError(f"params are {dtype}, too coarse to minimise in. Cast them to float32.")
    typed = hasattr(leaf, "dtype") and not getattr(leaf, "weak_type", False)
    dtypes += [dtype] if typed and jnp.issubdtype(dtype, jnp.floating) else []
  if sum(np.size(leaf) for leaf in leaves) == 0:
    raise ValueError("params is empty. Pass at least one number to minimise over.")
  dtype = jax.dtypes.canonicalize_dtype(max(dtypes, key=lambda d: d.itemsize, default=float))
  return jax.tree.unflatten(structure, [_cast(leaf, dtype) for leaf in leaves])


def _cast(value: Any, dtype: Any) -> Any:
  if not isinstance(value, jax.Array):
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))
    return (jnp if traced else np).asarray(value, dtype)
  return value if value.dtype == dtype and not value.weak_type else jnp.asarray(value, dtype)


def stage_objective(
  fun: Callable[..., Any],
  params: Any,
  args: Sequence[Any],
  has_aux: bool,
  tidy: Callable[[Any], Any] = lambda output: output,
) -> tuple[Staged, list[Any]]:
  """Traces `fun`. The result is called as `staged(data, params)` and gives (output, aux).

  `tidy` is applied to the output.
  `data` holds the arrays and floats in `args` and whatever arrays `fun` closes over. Anything else
  in `args`, such as an integer or a string, is part of the program.
  """
  if not isinstance(args, tuple | list):
    raise TypeError(f"args must be a tuple, such as (data,); got a {type(args).__name__}.")
  leaves, structure = jax.tree.flatten(tuple(args))
  is_data = [isinstance(leaf, float | np.ndarray | np.floating | jax.Array) for leaf in leaves]
  data = [leaf for leaf, chosen in zip(leaves, is_data, strict=True) if chosen]
  others = [None if chosen else leaf for leaf, chosen in zip(leaves, is_data, strict=True)]

  def call(data: list[Any], params: Any) -> tuple[Any, Any]:
    traced = iter(data)
    merged = [next(traced) if leaf is None else leaf for leaf in others]
    output = fun(params, *jax.tree.unflatten(structure, merged))
    if has_aux and not (isinstance(output, tuple | list) and len(output) == 2):
      raise TypeError("With has_aux=True the function must return a pair, (output, aux).")
    output, aux = output if has_aux else (output, None)
    return tidy(output), aux

  staged, captured = stage_unless_unchanged(call, data, params)
  return staged, [*captured, *data]


def check_method(method: Any) -> None:
  if not isinstance(method, Method):
    hint = f"Call it: {method.__name__}()." if hasattr(method, "__name__") else "See METHODS."
    raise TypeError(f"method must be a Method, such as bfgs(); got {method!r}. {hint}")


def check_goal(target: Any, max_evaluations: Any) -> None:
  check_range("target", target, -np.inf, closed="[")
  check_range("max_evaluations", max_evaluations, 1, MAX_EVALUATIONS, closed="[]")
  if getattr(target, "ndim", 0) or getattr(max_evaluations, "ndim", 0):
    raise ValueError("target and max_evaluations must be scalars. Use jax.vmap to vary them.")


def checkpoints(history: Any, max_evaluations: Any) -> np.ndarray | None:
  """The evaluation counts at which to record the best value."""
  if history is None or history is False:
    return None
  if history is True:
    if isinstance(max_evaluations, jax.core.Tracer):
      raise ValueError(
        "history=True needs a fixed max_evaluations. Pass evaluation counts instead."
      )
    return np.arange(1, int(max_evaluations) + 1, dtype=np.int32)
  counts = np.asarray(history)
  whole = counts.ndim == 1 and counts.size > 0 and counts.dtype.kind in "iu"
  if not whole or np.any(np.diff(counts.astype(np.int64), prepend=0) <= 0):
    raise ValueError(f"history must be True or increasing positive integers; got {history!r}.")
  return counts.astype(np.int32)


def box(bounds: Any, params: Any) -> tuple[Any, Any] | None:
  """`(lower, upper)`, each with the structure and dtype of `params`. None is no limit."""
  if bounds is None:
    return None
  # For two parameters, SciPy's list of pairs would otherwise be read as some other box.
  rows = isinstance(bounds, list) and all(isinstance(row, tuple | list) for row in bounds)
  if rows or not isinstance(bounds, tuple | list) or len(bounds) != 2:
    raise ValueError(
      "bounds must be a pair, the tuple (lower, upper), each a scalar or shaped like params. For "
      "SciPy's list of (low, high) for each parameter, pass tuple(zip(*bounds))."
    )

  def fit(limit: Any, leaf: Any, default: float) -> Any:
    given = jax.tree.map(lambda v: default if v is None else v, limit, is_leaf=lambda v: v is None)
    limit = _cast(given, leaf.dtype)
    if limit.shape not in ((), leaf.shape):
      raise ValueError(f"A bound has shape {limit.shape}, but its parameter has {leaf.shape}.")
    return limit

  def side(limits: Any, default: float) -> Any:
    spread = lambda limit, part: jax.tree.map(lambda leaf: fit(limit, leaf, default), part)
    if isinstance(params, np.ndarray | jax.Array):
      return spread(limits, params)
    # A list of numbers bounds one array, unless params is itself a list.
    is_leaf = lambda n: n is None or (_is_number_list(n) and not isinstance(params, list))
    try:
      return jax.tree.map(spread, limits, params, is_leaf=is_leaf)
    except ValueError as error:
      raise ValueError(
        f"A bound must be a scalar or have the structure of params. {error}"
      ) from None

  lower, upper = side(bounds[0], -np.inf), side(bounds[1], np.inf)
  for low, high in zip(jax.tree.leaves(lower), jax.tree.leaves(upper), strict=True):
    concrete = not any(isinstance(limit, jax.core.Tracer) for limit in (low, high))
    if concrete and not np.all(np.asarray(low) <= np.asarray(high)):
      raise ValueError("The bounds are crossed or NaN. Pass (lower, upper) with lower <= upper.")
  return lower, upper
