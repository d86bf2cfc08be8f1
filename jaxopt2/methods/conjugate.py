"""Conjugate gradients: van der Smagt (1994), sections 4.2.2 and 4.2.3.

Each is back propagation whose rate comes from a line search and whose momentum is `beta`.
`reset_every` and `max_step` are explained at `descent`; None turns either off.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxopt2.line_searches import LineSearch, brent
from jaxopt2.methods.base import Method, Scalar, factory
from jaxopt2.methods.descent import Direction, Step, descent
from jaxopt2.trees import select

_MAX_STEP = 0.3  # Long steps saturate a network's units, from which it seldom recovers.


def conjugate_directions(beta: Callable[[Step], jax.Array]) -> Direction:
  """The negative gradient plus `beta(step)` times the last direction (eq 31)."""
  return Direction(
    init=lambda grad, scale: (-grad, None),
    update=lambda memory, step: (beta(step) * step.direction - step.grad, None),
  )


def fletcher_reeves_beta(step: Step) -> jax.Array:
  return (step.grad @ step.grad) / (step.old_grad @ step.old_grad)  # eq 32


def polak_ribiere_beta(step: Step) -> jax.Array:
  return (step.grad @ step.y) / (step.old_grad @ step.old_grad)  # eq 38


@factory
def fletcher_reeves(
  line_search: LineSearch | None = None,
  reset_every: Scalar | None = 1,
  max_step: Scalar | None = _MAX_STEP,
) -> Method:
  """Fletcher-Reeves conjugate gradients. Without resets it spirals in tiny steps (Figure 3)."""
  rule = conjugate_directions(fletcher_reeves_beta)
  return descent(rule, line_search or brent(), reset_every=reset_every, max_step=max_step)


@factory
def polak_ribiere(
  line_search: LineSearch | None = None,
  reset_every: Scalar | None = None,
  max_step: Scalar | None = _MAX_STEP,
) -> Method:
  """Polak-Ribière conjugate gradients, which turn towards the gradient after a tiny step."""
  rule = conjugate_directions(polak_ribiere_beta)
  return descent(rule, line_search or brent(), reset_every=reset_every, max_step=max_step)


class _Restart(NamedTuple):
  """The step at which the present cycle began."""

  direction: jax.Array
  y: jax.Array
  age: jax.Array


def _beale_powell_init(grad: jax.Array, scale: jax.Array) -> tuple[jax.Array, _Restart]:
  # The age makes the first step begin a cycle.
  return -grad, _Restart(jnp.zeros_like(grad), jnp.zeros_like(grad), jnp.int32(grad.size))


def _beale_powell_update(anchor: _Restart, step: Step) -> tuple[jax.Array, _Restart]:
  g = step.grad
  gg = g @ g
  two_terms = (g @ step.y) / (step.direction @ step.y) * step.direction - g
  # Eq 42 prints the wrong direction in this denominator.
  three_terms = two_terms + (g @ anchor.y) / (anchor.direction @ anchor.y) * anchor.direction
  orthogonal = jnp.abs(g @ step.old_grad) < 0.2 * gg  # Eq 43, which omits the absolute value.
  downhill = jnp.abs(three_terms @ g + gg) <= 0.2 * gg  # eq 44
  return select(
    orthogonal & downhill & (anchor.age + 1 < g.size),
    (three_terms, anchor._replace(age=anchor.age + 1)),
    (two_terms, _Restart(step.direction, step.y, jnp.int32(1))),
  )


BEALE_POWELL = Direction(_beale_powell_init, _beale_powell_update)


@factory
def powell_cg(line_search: LineSearch | None = None, max_step: Scalar | None = _MAX_STEP) -> Method:
  """Conjugate gradients with Beale-Powell restarts (eqs 41-44), which keep the last direction."""
  return descent(BEALE_POWELL, line_search or brent(), max_step=max_step)
