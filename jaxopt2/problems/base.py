"""What a problem is."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax


@dataclasses.dataclass(frozen=True)
class Problem:
  """An objective with a way to draw starts.

  Attributes:
    loss: From parameters to a scalar.
    init: From a PRNG key to a start.
    target: The loss at which a trial has succeeded. With None, success is any local minimum.
    max_evaluations: The default budget.
    residuals: Optional, for least-squares methods: `loss` is half their sum of squares.
  """

  loss: Callable[[Any], jax.Array]
  init: Callable[[jax.Array], Any]
  target: float | None = None
  max_evaluations: int = 20_000
  residuals: Callable[[Any], Any] | None = None
