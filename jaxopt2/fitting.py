"""`least_squares`, and the uncertainty of what it finds."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxopt2 import arguments
from jaxopt2.methods.base import MAX_MATRIX_BYTES, Method, Point
from jaxopt2.methods.marquardt import levenberg_marquardt
from jaxopt2.result import Result
from jaxopt2.robust import RobustLoss
from jaxopt2.solve import Loss, solve
from jaxopt2.staging import Staged, stage_unless_unchanged
from jaxopt2.trees import norm


def least_squares(
  residuals: Callable[..., Any],
  params: Any,
  *,
  args: Sequence[Any] = (),
  method: Method | None = None,
  bounds: tuple[Any, Any] | None = None,
  loss: RobustLoss | None = None,
  has_aux: bool = False,
  **options: Any,
) -> Result:
  """Minimises `0.5 * sum(residuals(params, *args) ** 2)`.

  Args:
    residuals: Returns any pytree of arrays, or `(pytree, aux)` with `has_aux`. A complex residual
      counts as its real and its imaginary part.
    params: The start: any pytree of real arrays. The solve runs in their dtype.
    args: Further arguments of `residuals`.
    method: `levenberg_marquardt()` by default, for which one evaluation is the residuals and their
      Jacobian. Any other method gets the value and the gradient.
    bounds: `(lower, upper)`, each a scalar, None or shaped like `params`.
    loss: `huber(scale)`, `cauchy(scale)` or your own elementwise function, to minimise
      `0.5 * sum(loss(residuals ** 2))` instead.
    has_aux: Whether `residuals` returns a pair.
    **options: `target`, `max_evaluations`, `engine` and the rest, as for `minimise`.

  Returns:
    A `Result`. A failed fit raises nothing; it says so in `status`.
  """
  params = arguments.float_params(params)
  squares, data = _stage(residuals, params, args, loss, has_aux)
  method = levenberg_marquardt() if method is None else method
  return solve(squares, params, data, method=method, bounds=bounds, **options)


def covariance(
  residuals: Callable[..., Any],
  params: Any,
  *,
  args: Sequence[Any] = (),
  absolute: bool = False,
  has_aux: bool = False,
) -> jax.Array:
  """The covariance of fitted `params`, `s^2 inv(J'J)`, in the order of `ravel_pytree(params)`.

  `s^2` is the residuals' sum of squares over their number less the parameters'; or 1 with
  `absolute`, for residuals already divided by their known standard deviations. A parameter that
  the data do not determine gets an infinite variance.
  """
  params = arguments.float_params(params)
  squares, data = _stage(residuals, params, args, None, has_aux)
  count, size = squares.staged.out_shapes[0].size, ravel_pytree(params)[0].size
  if count <= size and not absolute:
    raise ValueError(
      f"{count} residuals for {size} parameters leave none to estimate the noise from. Add data, "
      "or divide the residuals by their known standard deviations and pass absolute=True."
    )
  return _covariance(squares, absolute, params, data)


def standard_errors(residuals: Callable[..., Any], params: Any, **options: Any) -> Any:
  """The roots of the diagonal of `covariance`, which takes the same options, shaped like params."""
  unravel = ravel_pytree(arguments.float_params(params))[1]
  return unravel(jnp.sqrt(jnp.diagonal(covariance(residuals, params, **options))))


@dataclasses.dataclass(frozen=True)
class Squares(Loss):
  """Half a sum of squares. `staged` gives one flat vector; `robust` takes the last of the data."""

  robust: Staged | None = None

  def residuals(self, params: Any, data: list[Any]) -> tuple[jax.Array, Any]:
    return self.staged(data[: len(self.staged.jaxpr.invars) - len(jax.tree.leaves(params))], params)

  def total(self, squares: jax.Array, data: list[Any]) -> jax.Array:
    if self.robust is not None:
      squares = self.robust(data[len(data) + 1 - len(self.robust.jaxpr.invars) :], squares)
    return jnp.sum(squares)

  def value(self, params: Any, data: list[Any]) -> tuple[jax.Array, Any]:
    r, aux = self.residuals(params, data)
    return self.total(r * r, data) / 2, aux

  def linearise(
    self, x: jax.Array, unravel: Callable[[jax.Array], Any], data: list[Any]
  ) -> tuple[jax.Array, jax.Array, Any]:
    """The residuals, their Jacobian with a row for each parameter, and the auxiliary output."""
    count = self.staged.out_shapes[0].size
    if max(count, x.size) * x.size * x.dtype.itemsize > MAX_MATRIX_BYTES:
      raise ValueError(
        f"{count:,} residuals and {x.size:,} parameters need a dense matrix of over "
        f"{MAX_MATRIX_BYTES // 2**30} GiB. Fit with method=lbfgs(), which needs no Jacobian."
      )
    flat = lambda x: self.residuals(unravel(x), data)
    if self.staged.has_custom_vjp:  # Forward mode cannot pass through one.
      r, pull, aux = jax.vjp(flat, x, has_aux=True)
      return r, jax.vmap(pull, out_axes=1)(jnp.eye(count, dtype=x.dtype))[0], aux
    push = lambda tangent: jax.jvp(flat, (x,), (tangent,), has_aux=True)
    return jax.vmap(push, out_axes=(None, 0, None))(jnp.eye(x.size, dtype=x.dtype))

  def evaluate(
    self, x: jax.Array, unravel: Callable[[jax.Array], Any], data: list[Any], method: Method
  ) -> Point:
    if not method.needs_curvature:
      return super().evaluate(x, unravel, data, method)
    r, jacobian, aux = self.linearise(x, unravel, data)
    total, weights = jax.value_and_grad(self.total)(r * r, data)
    weighted = jacobian if self.robust is None else jacobian * weights
    curvature = jnp.inner(weighted, jacobian)
    return Point(x, total / 2, weighted @ r, curvature=curvature, aux=aux)


def _stage(
  residuals: Callable[..., Any],
  params: Any,
  args: Sequence[Any],
  loss: RobustLoss | None,
  has_aux: bool,
) -> tuple[Squares, list[Any]]:
  dtype = jax.tree.leaves(params)[0].dtype

  def flatten(output: Any) -> jax.Array:
    parts = []
    for leaf in map(jnp.ravel, jax.tree.leaves(output)):
      parts += [leaf.real, leaf.imag] if jnp.iscomplexobj(leaf) else [leaf]
    if sum(part.size for part in parts) == 0:
      raise ValueError(f"residuals must return at least one number; got {output!r}.")
    return jnp.concatenate([part.astype(dtype) for part in parts])

  staged, data = arguments.stage_objective(residuals, params, args, has_aux, flatten)
  if loss is None:
    return Squares(staged), data
  if not callable(loss):
    raise TypeError(f"loss must be huber(scale), cauchy(scale) or a function; got {loss!r}.")
  squares = staged.out_shapes[0]
  robust, captured = stage_unless_unchanged(lambda _, squares: loss(squares), [], squares)
  if robust.out_shapes != squares:
    raise TypeError("loss must map each squared residual to a number, as huber(scale) does.")
  return Squares(staged, robust), [*data, *captured]


@jax.jit(static_argnums=(0, 1))
def _covariance(squares: Squares, absolute: bool, params: Any, data: list[Any]) -> jax.Array:
  x, unravel = ravel_pytree(params)
  r, jacobian, _ = squares.linearise(x, unravel, data)
  # The SVD of unit rows, not the inverse of J'J, which would lose twice as many digits.
  lengths = jax.vmap(norm)(jacobian)
  lengths = jnp.where(lengths == 0, 1, lengths)
  unit_rows = jnp.pad(jacobian / lengths[:, None], ((0, 0), (0, max(x.size - r.size, 0))))
  axes, singular, _ = jnp.linalg.svd(unit_rows, full_matrices=False)
  eps = jnp.finfo(x.dtype).eps
  lost = singular <= 4 * x.size * eps * singular[0]
  root = axes * jnp.where(lost, 0, 1 / jnp.where(lost, 1, singular)) / lengths[:, None]
  root *= 1 if absolute else norm(r) / (r.size - x.size) ** 0.5
  undetermined = jnp.any(lost & (jnp.abs(axes) > eps**0.5), axis=1)
  matrix = jnp.inner(root, root, precision="highest")
  return jnp.where(undetermined[:, None] | undetermined, jnp.inf, matrix)
