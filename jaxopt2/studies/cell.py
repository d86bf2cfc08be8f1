"""One problem under one method at one setting of the grid, as plain data."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class Cell:
  """What a set of trials ran.

  Attributes:
    problem: The problem's label.
    problem_settings: The grid's values for the problem.
    method: The method's label.
    method_settings: The grid's values for the method.
    target: The loss that counts as success; None if any minimum does.
    max_evaluations: The budget of each trial.
    checkpoints: The evaluation counts at which loss curves are recorded.
    dtype: Of the parameters.
    parameters: The path and shape of each parameter array, in the order that they are flattened.
    program: A digest of the traced trial, which changes with its loss, data, start or method.
  """

  problem: str
  problem_settings: dict[str, Any]
  method: str
  method_settings: dict[str, Any]
  target: float | None
  max_evaluations: int
  checkpoints: list[int]
  dtype: str
  parameters: dict[str, list[int]]
  program: str = ""

  @property
  def settings(self) -> dict[str, Any]:
    return self.problem_settings | self.method_settings

  @property
  def problem_name(self) -> str:
    return f"{self.problem} {describe(self.problem_settings)}".strip()

  @property
  def method_name(self) -> str:
    return f"{self.method} {describe(self.method_settings)}".strip()

  @property
  def size(self) -> int:
    """The number of parameters."""
    return sum(map(math.prod, self.parameters.values()))


def show(value: Any) -> str:
  return f"{value:g}" if isinstance(value, float) else str(value)


def describe(settings: Mapping[str, Any]) -> str:
  return " ".join(f"{name}={show(value)}" for name, value in settings.items())
