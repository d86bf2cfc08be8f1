"""Writing files so that a kill, a full disk or a second run loses nothing."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
  """A file that takes the place of `path` only once it is complete and on the disk."""
  path.parent.mkdir(parents=True, exist_ok=True)
  draft = path.with_name(path.name + ".unfinished")
  try:
    with open(draft, "wb") as file:
      yield file
      file.flush()
      os.fsync(file.fileno())
    os.replace(draft, path)
  finally:
    draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
  with replacing(path) as file:
    file.write(text.encode())


def safe_name(label: str) -> str:
  """`label` as part of a file's name."""
  return re.sub(r"[^\w.=]+", "-", label)[:60].strip("-.") or "unnamed"


def try_lock(file: BinaryIO) -> bool:
  """Locks `file` until it is closed or the process dies. False if someone else has it."""
  try:
    if sys.platform == "win32":
      import msvcrt

      msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
      import fcntl

      fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
  except (BlockingIOError, PermissionError):
    return False
  return True
