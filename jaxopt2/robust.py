"""Losses that limit the pull of outliers. Each maps squared residuals to what is summed instead."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxopt2.methods.base import Scalar, check_range, like

RobustLoss = Callable[[jax.Array], jax.Array]


def huber(scale: Scalar = 1.0) -> RobustLoss:
  """Quadratic in residuals up to `scale`, and linear beyond."""
  check_range("scale", scale, 0)

  def loss(squares: jax.Array) -> jax.Array:
    knee = like(scale, squares)
    inlier = squares <= knee**2
    # The inner `where` keeps the square root's infinite slope at 0 out of the derivative.
    return jnp.where(inlier, squares, knee * (2 * jnp.sqrt(jnp.where(inlier, 1, squares)) - knee))

  return loss


def cauchy(scale: Scalar = 1.0) -> RobustLoss:
  """Logarithmic beyond `scale`, so that far outliers hardly count. It can add local minima."""
  check_range("scale", scale, 0)
  return lambda squares: like(scale, squares) ** 2 * jnp.log1p(squares / like(scale, squares) ** 2)
