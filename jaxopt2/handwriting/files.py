"""Reading handwriting: pen strokes in UNIPEN text, and images of letters."""

import contextlib
import gzip
import json
import math
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.io

from jaxopt2.handwriting.images import rasterise
from jaxopt2.handwriting.strokes import Strokes

DIGITS, CAPITALS = "0123456789", "ABCDEF"
_PEN_DIGITS = (
  "Download pendigits-orig.tra.Z and pendigits-orig.tes.Z from the UCI Machine Learning Repository "
  "(https://doi.org/10.24432/C5MG6K) and unpack them with gzip -d."
)
_ALPHADIGITS = "Download binaryalphadigs.mat from https://cs.nyu.edu/~roweis/data.html."


class DataError(ValueError):
  """A data file is missing or malformed, or holds too few samples."""


class PenDigit(NamedTuple):
  label: int
  writer: str | None
  strokes: Strokes


class Images(NamedTuple):
  """Pictures of characters. `labels` index into `names`."""

  pictures: list[np.ndarray]
  labels: np.ndarray
  names: str


@contextlib.contextmanager
def _reading(path: Path, kind: str, advice: str) -> Iterator[None]:
  """Turns whatever goes wrong with a file into one line that names it."""
  if not path.is_file():
    raise DataError(f"The file {path} is missing. {advice}")
  try:
    yield
  except (OSError, EOFError, ValueError, zlib.error, scipy.io.matlab.MatReadError) as error:
    raise DataError(f"{path} is malformed, or not {kind}: {error}. {advice}") from error


def read_pen_digits(folder: str | Path) -> tuple[list[PenDigit], list[PenDigit]]:
  """The training and the test samples of the UCI pen digits, plain or gzipped, in `folder`."""
  if Path(folder).is_file():
    raise DataError(f"{folder} is a file. Give the folder that holds both pendigits-orig files.")

  def read(part: str) -> list[PenDigit]:
    plain, packed = (Path(folder, f"pendigits-orig.{part}{suffix}") for suffix in ("", ".gz"))
    return read_unipen(packed if packed.exists() and not plain.exists() else plain)

  return read("tra"), read("tes")


def read_unipen(path: str | Path) -> list[PenDigit]:
  """Reads digits, each a `.SEGMENT` line followed by its strokes. `path` may end in `.gz`."""
  path = Path(path)
  opener = gzip.open if path.suffix.lower() == ".gz" else open
  with _reading(path, "UNIPEN text", _PEN_DIGITS), opener(path, "rt", encoding="utf-8-sig") as file:
    return _parse_unipen(file)


def _parse_unipen(lines: Iterable[str]) -> list[PenDigit]:
  samples: list[PenDigit] = []
  begun: list[int] = []
  stroke: list[tuple[float, float]] | None = None
  for number, line in enumerate(lines, 1):
    words = line.upper().split()
    if not words:
      continue
    keyword = words[0]
    if stroke is not None and not re.match(r"\.[A-Z]", keyword):
      stroke.append(_coordinates(line, number))
    elif stroke is not None and keyword in (".SEGMENT", ".PEN_DOWN"):
      raise ValueError(f"the stroke before line {number} has no .PEN_UP")
    elif keyword == ".SEGMENT":
      if len(label := words[-1].strip('"')) != 1 or label not in DIGITS or '"' not in words[-1]:
        raise ValueError(f'line {number} should end in a label from "0" to "9": {line.strip()!r}')
      samples.append(PenDigit(int(label), None, []))
      begun.append(number)
    elif keyword == ".COMMENT" and samples and len(words) == 4 and "".join(words[1:]).isdigit():
      samples[-1] = samples[-1]._replace(writer=words[2])  # The label, the writer and a count.
    elif keyword == ".PEN_DOWN":
      if not samples:
        raise ValueError(f"line {number} begins a stroke before any .SEGMENT")
      stroke = []
    elif keyword == ".PEN_UP":
      if stroke:
        samples[-1].strokes.append(np.array(stroke))
      stroke = None
  if stroke is not None:
    raise ValueError("it ends in the middle of a stroke")
  if not samples:
    raise ValueError("it has no .SEGMENT line")
  for sample, number in zip(samples, begun, strict=True):
    if not sample.strokes:
      raise ValueError(f"the digit at line {number} has no strokes")
  return samples


def _coordinates(line: str, number: int) -> tuple[float, float]:
  with contextlib.suppress(ValueError):
    x, y = map(float, line.split()[:2])
    if math.isfinite(x + y):
      return x, y
  raise ValueError(f"line {number} should hold two numbers, x and y: {line.strip()[:60]!r}")


def read_capitals(path: str | Path) -> Images:
  """The capitals A-F from Binary Alphadigits (the `.mat` file or its folder), or from pen strokes.

  Strokes come as `.json`: a list of `{"label": "A", "strokes": [[[x, y], ...], ...]}`, with y up.
  """
  path = Path(path, "binaryalphadigs.mat") if Path(path).is_dir() else Path(path)
  if path.suffix.lower() == ".json":
    with _reading(path, "a JSON list of pen strokes", 'Each entry needs "label" and "strokes".'):
      return _drawn_capitals(json.loads(path.read_bytes()))
  with _reading(path, "Binary Alphadigits", _ALPHADIGITS):
    try:
      table = scipy.io.loadmat(path).get("dat", np.empty(0))
    except (IndexError, TypeError, NotImplementedError) as error:
      raise ValueError("it is not a MATLAB 5 file") from error
    if table.ndim != 2 or len(table) != 36 or any(np.ndim(cell) != 2 for cell in table.flat):
      raise ValueError("it should hold `dat`, 36 rows of images")
    pictures = [cell.astype(float) for cell in table[10:16].flat]
    return Images(pictures, np.repeat(np.arange(6), table.shape[1]), CAPITALS)


def _drawn_capitals(entries: object) -> Images:
  if not isinstance(entries, list) or not entries:
    raise ValueError("it holds no list of entries")
  pictures, labels = [], []
  for number, entry in enumerate(entries, 1):
    try:
      labels.append(list(CAPITALS).index(entry["label"].upper()))
      strokes = [np.array(stroke, float) for stroke in entry["strokes"]]
      if not strokes or any(s.shape[1:] != (2,) or not np.isfinite(s).all() for s in strokes):
        raise ValueError
    except (AttributeError, KeyError, TypeError, ValueError):
      raise ValueError(f"entry {number} is not a letter A-F with strokes of [x, y]") from None
    pictures.append(rasterise(strokes))
  return Images(pictures, np.array(labels), CAPITALS)


def bundled_digits() -> Images:
  """The 8 x 8 digits that come with scikit-learn."""
  try:
    from sklearn.datasets import load_digits
  except ImportError as error:
    raise DataError(
      "The bundled digits need scikit-learn: pip install scikit-learn, or give a data file."
    ) from error
  digits = load_digits()
  return Images(list(digits.images), digits.target, DIGITS)
