"""What `progress=True` prints."""

import sys
import time
from typing import Any

from jaxopt2.result import Status

_INTERVAL = 1.0  # Seconds between lines.
_last_line = 0.0


def print_step(iterations: Any, evaluations: Any, value: Any) -> None:
  global _last_line
  if evaluations == 1 or time.monotonic() - _last_line >= _INTERVAL:
    _last_line = time.monotonic()
    _print(iterations, evaluations, value)


def print_end(iterations: Any, evaluations: Any, value: Any, status: Any) -> None:
  _print(iterations, evaluations, value, "  " + Status(int(status)).name.lower().replace("_", " "))


def _print(iterations: Any, evaluations: Any, value: Any, note: str = "") -> None:
  line = f"iteration {int(iterations):>7,}  evaluations {int(evaluations):>7,}  value {value:.8g}"
  print(line + note, file=sys.stderr, flush=True)
