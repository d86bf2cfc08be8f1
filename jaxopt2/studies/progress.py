"""Shows how far a run has got."""

import shutil
import sys
import time

_QUIET_SECONDS = 5  # Between lines when they go to a log, not a terminal.


class ProgressLine:
  """A `progress` for `run` that writes to standard error."""

  def __init__(self) -> None:
    self.began = self.shown = time.monotonic()

  def __call__(self, done: int, total: int, doing: str) -> None:
    now = time.monotonic()
    minutes, seconds = divmod(int(now - self.began), 60)
    line = (
      f"[{minutes}:{seconds:02d}] {done:,} of {total:,} trials ({100 * done // total}%), {doing}"
    )
    if sys.stderr.isatty():
      width = shutil.get_terminal_size().columns - 1
      shown = line[:width] if done < total else ""
      print(f"\r{shown:{width}}\r{shown}", end="", file=sys.stderr, flush=True)
    elif now - self.shown >= _QUIET_SECONDS:
      self.shown = now
      print(line, file=sys.stderr, flush=True)
