"""A study's folder. Every file is replaced whole, in an order that a kill cannot spoil.

A cell's trials arrive as parts, each named for its first trial. When the last has come they are
joined into the cell's one file, and only then removed.
"""

import contextlib
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jaxopt2.studies import files, manifest
from jaxopt2.studies.manifest import Manifest

SUMMARY, REPORT, FIGURES = "summary.csv", "report.html", "figures"
_TRIALS, _PARTS, _LOCK = "trials", "parts", ".lock"
Columns = dict[str, np.ndarray]


def cell_file(cell: int) -> Path:
  return Path(_TRIALS, f"{cell:04d}.npz")


@contextlib.contextmanager
def reading(path: Path) -> Iterator[Any]:
  try:
    with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as arrays:
      yield arrays
  except (zipfile.BadZipFile, FileNotFoundError, EOFError, KeyError) as error:
    raise ValueError(
      f"{path} is damaged or missing ({error}). Remove it and run the study again to remake it."
    ) from error


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
  folder.mkdir(parents=True, exist_ok=True)
  with open(folder / _LOCK, "ab") as file:
    if not files.try_lock(file):
      raise ValueError(f"Another run is using {folder}. Wait for it, or choose another folder.")
    yield


class Store:
  """The folder of a study that is running.

  Attributes:
    stored: How many trials of each cell are on the disk.
  """

  def __init__(self, folder: Path, new: Manifest, trials: int):
    self.folder, self.manifest, self.trials = folder, new, trials
    self.stored = [0] * len(new["cells"])
    self._files: list[list[Path]] = [[] for _ in self.stored]

  @contextlib.contextmanager
  def claimed(self) -> Iterator["Store"]:
    """Takes the folder for this run, and finds what earlier runs left in it."""
    self._earlier()  # Before locking too, so as to leave nothing in a folder that is not ours.
    with locked(self.folder):
      earlier = self._earlier()
      for cell in range(len(self.stored)):
        self._find(cell)
      if max(self.stored) > self.trials:
        raise ValueError(
          f"{self.folder} already holds {max(self.stored):,} trials of this study. Ask for at "
          "least as many, or choose another folder."
        )
      if earlier is None:
        manifest.write(self.folder, self.manifest)
      elif min(self.stored) < self.trials:
        self.manifest = manifest.continued(earlier, self.manifest)
        manifest.write(self.folder, self.manifest)
      else:
        self.manifest = earlier
      yield self

  def note_engine(self, cells: list[int], engine: str) -> None:
    for cell in cells:
      self.manifest["engines_used"][cell] = engine
    manifest.write(self.folder, self.manifest)

  def add(self, cell: int, first: int, columns: Columns) -> None:
    """Stores the next trials of a cell. Of their parameters, only the best trial's are kept."""
    columns, best = dict(columns), np.argmin(columns["value"])
    params = columns.pop("params")
    columns["history"] = columns["history"][: max(0, self.manifest["curves"] - first)]
    columns["best_trial"] = np.asarray(first + best)
    columns["best_value"], columns["best_params"] = columns["value"][best], params[best]
    whole = first == 0 and len(params) == self.trials
    path = self.folder / cell_file(cell) if whole else self._part(cell, first)
    _save(path, columns)
    self._files[cell].append(path)
    self.stored[cell] += len(params)

  def finish(self) -> None:
    """Joins each cell's parts, and marks the study as having all its trials."""
    for cell, paths in enumerate(self._files):
      if paths != [self.folder / cell_file(cell)]:
        _save(self.folder / cell_file(cell), _joined(paths))
      shutil.rmtree(self._part(cell, 0).parent, ignore_errors=True)
    shutil.rmtree(self.folder / _PARTS, ignore_errors=True)
    manifest.write(self.folder, self.manifest | {"trials": self.trials})

  def _earlier(self) -> Manifest | None:
    """The manifest that is already there. Refuses a folder that holds anything else of value."""
    if self.folder.exists() and not self.folder.is_dir():
      raise ValueError(f"{self.folder} is a file. A study needs a folder.")
    if (self.folder / manifest.NAME).exists():
      earlier = manifest.read(self.folder)
      if difference := manifest.difference(earlier, self.manifest):
        raise ValueError(
          f"{self.folder} holds a different study: {difference}. Choose another folder."
        )
      return earlier
    for name in (_TRIALS, _PARTS, SUMMARY, REPORT, FIGURES):
      if (self.folder / name).exists():
        raise ValueError(
          f"{self.folder} is not a study, and its {name} would be overwritten. Choose another "
          "folder."
        )
    return None

  def _part(self, cell: int, first: int) -> Path:
    return self.folder / _PARTS / f"{cell:04d}" / f"{first}.npz"

  def _find(self, cell: int) -> None:
    path = self.folder / cell_file(cell)
    path = path if path.exists() else self._part(cell, 0)
    while path.exists():
      with reading(path) as arrays:
        self.stored[cell] += len(arrays["success"])
      self._files[cell].append(path)
      path = self._part(cell, self.stored[cell])


def _save(path: Path, columns: Any) -> None:
  with files.replacing(path) as file:
    np.savez(file, **columns)


def _joined(paths: list[Path]) -> Columns:
  parts = []
  for path in paths:
    with reading(path) as arrays:
      parts.append(dict(arrays))
  best = min(parts, key=lambda part: part["best_value"])
  return {
    name: best[name]
    if name.startswith("best_")
    else np.concatenate([part.pop(name) for part in parts])
    for name in list(best)
  }
