"""What a minimiser is: a pure `init`/`update` pair that asks for one evaluation at a time."""

import functools
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxopt2.layout import Layout

Scalar = float | jax.Array  # A hyperparameter. It may be traced, so that `vmap` can sweep it.


class Point(NamedTuple):
  """An evaluation of the objective. Methods see the parameters as one flat vector.

  Attributes:
    params: Where it was evaluated.
    value: Its value; +inf if the value or the gradient was not finite.
    grad: Its gradient.
    free: With bounds, False for parameters that the gradient presses against one.
    curvature: The Gauss-Newton matrix, for a method with `needs_curvature`.
    aux: The objective's extra output, which a method only carries along.
    layout: How the caller's pytree maps onto the flat vector.
    bounds: The box, if there is one, for a method with `needs_curvature`.
  """

  params: jax.Array
  value: jax.Array
  grad: jax.Array
  free: jax.Array | None = None
  curvature: jax.Array | None = None
  aux: Any = None
  layout: Layout | None = None
  bounds: tuple[jax.Array, jax.Array] | None = None

  def unflatten(self, vector: jax.Array) -> Any:
    """`vector` shaped like the caller's parameters, for a method that treats layers differently."""
    return vector if self.layout is None else self.layout.unflatten(vector)

  def infinite_unless_finite(self) -> "Point":
    """With a value of +inf if anything in the evaluation is NaN or infinite."""
    finite = jnp.isfinite(self.value + (self.grad - self.grad) @ self.params)
    return self._replace(value=jnp.where(finite, self.value, jnp.inf))

  def project(self, vector: jax.Array) -> jax.Array:
    """`vector` without its components along parameters held at a bound."""
    return vector if self.free is None else jnp.where(self.free, vector, 0)


class State(NamedTuple):
  """A method's state.

  Attributes:
    trial: The parameters to evaluate next. A method that cannot go on asks for `point.params`.
    point: The latest accepted point.
    accepted: Whether the last `update` moved `point`.
    memory: Whatever else the method needs: any pytree of arrays.
  """

  trial: jax.Array
  point: Point
  accepted: jax.Array | bool
  memory: Any = None


class Method(NamedTuple):
  """A minimiser.

  Attributes:
    init: From the evaluated start to the first state. Also called to restart a stalled run.
    update: From a state and the evaluation of its `trial` to the next state.
    needs_curvature: Whether it needs `Point.curvature`, which only residuals can give.
    fallback: Restarts a run in place of `init`, and is tried once before a slow run is given up.
    newton_step: With `needs_curvature`, optionally: from a state to its step, and the gradient that
      its model predicts then. The driver can then see a minimum without further evaluations.
    last_rise: If no accepted step leads uphill, optionally: from a state to the last step's `rise`.
      The driver then needs no copy of the best point.
  """

  init: Callable[[Point], State]
  update: Callable[[State, Point], State]
  needs_curvature: bool = False
  fallback: Callable[[Point], State] | None = None
  newton_step: Callable[[State], tuple[jax.Array, jax.Array]] | None = None
  last_rise: Callable[[State], jax.Array] | None = None


def pressed(
  params: jax.Array, grad: jax.Array, bounds: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array]:
  """Which parameters the gradient holds against their lower bound, and which against the upper."""
  rounding = float(jnp.finfo(params.dtype).eps) ** 0.875 * jnp.abs(params)
  return (params - bounds[0] <= rounding) & (grad >= 0), (bounds[1] - params <= rounding) & (
    grad <= 0
  )


def rise(origin: Point, point: Point) -> jax.Array:
  """`point.value - origin.value`, with the gradients deciding whatever rounding has erased.

  Comparing points with this, never by their values, makes a method blind to a constant added to
  the loss, and lets it converge past the square root of the precision.
  """
  difference = point.value - origin.value
  eps = float(jnp.finfo(difference.dtype).eps)
  size = jnp.abs(origin.value)

  def from_gradients() -> jax.Array:
    s, y = point.params - origin.params, point.grad - origin.grad
    trapezoid = (origin.grad + point.grad) @ s / 2
    # Cancellation in the loss leaves far more than an ulp of noise. Only over a very short step
    # is the trapezoid rule sure to be more accurate than that.
    short = jnp.sum(jnp.abs(s * y)) <= 4 * eps**0.5 * jnp.sum(jnp.abs(origin.params * y))
    noise = jnp.where(short, eps**0.5 * size, 2 * eps * size)
    return jnp.clip(trapezoid, difference - noise, difference + noise)

  return lax.cond(jnp.abs(difference) <= eps**0.5 * size, from_gradients, lambda: difference)


Arguments = ParamSpec("Arguments")
Made = TypeVar("Made")


def factory(make: Callable[Arguments, Made]) -> Callable[Arguments, Made]:
  """Makes equal settings give the same object, so that a repeated eager call does not recompile."""
  cached = functools.lru_cache(maxsize=256, typed=True)(make)

  @functools.wraps(make)
  def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Made:
    # A NumPy scalar would drag a float32 solve into float64.
    plain: Any = lambda v: v.item() if isinstance(v, np.generic) else v
    positional, named = [*map(plain, args)], {name: plain(v) for name, v in kwargs.items()}
    leaves = jax.tree.leaves((positional, named))
    traced = any(isinstance(leaf, jax.Array | np.ndarray) for leaf in leaves)
    return (make if traced else cached)(*positional, **named)  # type: ignore[operator]

  return wrapper


def check_range(
  name: str, value: Any, low: float, high: float = np.inf, *, closed: str = ""
) -> None:
  """Rejects a setting outside (low, high). `closed` holds "[" or "]" to allow an end."""
  if value is None or isinstance(value, jax.core.Tracer):
    return
  if isinstance(value, numbers.Real | np.ndarray | jax.Array) and not getattr(value, "shape", ()):
    number = float(value)
    if (
      low < number < high or ("[" in closed and number == low) or ("]" in closed and number == high)
    ):
      return
  interval = f"{'[' if '[' in closed else '('}{low}, {high}{']' if ']' in closed else ')'}"
  raise ValueError(f"{name} must be a number in {interval}; got {value!r}.")


def like(setting: Scalar, array: jax.Array) -> jax.Array:
  """A setting in the dtype of the computation."""
  return jnp.asarray(setting, array.dtype)


MAX_MATRIX_BYTES = 8 * 2**30


def check_matrix_fits(vector: jax.Array) -> None:
  size = vector.size**2 * vector.dtype.itemsize
  if size > MAX_MATRIX_BYTES:
    raise ValueError(
      f"This method keeps a dense {vector.size:,} x {vector.size:,} matrix ({size / 2**30:,.0f} "
      f"GiB; the limit is {MAX_MATRIX_BYTES // 2**30}). Use lbfgs() or powell_cg(), whose memory "
      "is linear in the number of parameters."
    )


def identity(vector: jax.Array) -> jax.Array:
  """The identity matrix for a dense method, or an error if it cannot fit."""
  check_matrix_fits(vector)
  return jnp.eye(vector.size, dtype=vector.dtype)
