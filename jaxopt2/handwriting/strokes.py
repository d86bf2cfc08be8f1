"""Pen strokes: size normalisation, overlapping vertical slices and their nine features.

A stroke is an array of (x, y) rows, with y up. After `normalise`, lengths are in heights of the
writing.
"""

from collections.abc import Iterable, Sequence

import numpy as np

Strokes = list[np.ndarray]

SLICE_WIDTH = 0.7
STRIDE = 0.2  # Between slices: a digit makes a little over three.
_PIECE = 0.06  # Strokes are cut into pieces this long, so the pen's speed does not matter.


def normalise(strokes: Strokes) -> Strokes:
  """Scales the writing to height 1, keeping its proportions, with its corner at the origin."""
  points = np.concatenate(strokes)
  corner, (across, height) = points.min(axis=0), np.ptp(points, axis=0)
  return [(stroke - corner) / (height or across or 1) for stroke in strokes]


def width(strokes: Strokes) -> float:
  return max(stroke[:, 0].max() for stroke in strokes)


def resample(stroke: np.ndarray, spacing: float) -> np.ndarray:
  """Points along `stroke` at equal distances of at most `spacing`."""
  travelled = np.append(0, np.cumsum(np.hypot(*np.diff(stroke, axis=0).T)))
  stops = np.linspace(0, travelled[-1], int(travelled[-1] / spacing) + 2)
  return np.stack([np.interp(stops, travelled, axis) for axis in stroke.T], axis=1)


def _pieces(stroke: np.ndarray) -> np.ndarray:
  """Rows x, y, dx, dy and turn, with a column for each piece of `stroke`."""
  path = resample(stroke, _PIECE)
  middle, (dx, dy) = (path[1:] + path[:-1]).T / 2, np.diff(path, axis=0).T
  heading = np.arctan2(dy, dx)
  # The sine ignores a cusp, whose sense of turning is an accident.
  return np.vstack([middle, dx, dy, np.sin(np.diff(heading, prepend=heading[0]))])


def slice_features(strokes: Strokes, stride: float = STRIDE) -> tuple[np.ndarray, np.ndarray]:
  """The centres of the slices of normalised writing, and nine features of each.

  They are the pen's net travel to the right and upwards in each of three bands (bottom, middle,
  top), its net turning to the left in the lower and the upper half, and the length of ink. Ink
  counts for less towards the edge of a slice or band, so a small shift changes them little.
  """
  count = max(1, round(width(strokes) / stride))
  centres = width(strokes) / 2 + stride * (np.arange(count) - (count - 1) / 2)
  x, y, dx, dy, turn = np.concatenate([_pieces(stroke) for stroke in strokes], axis=1)
  bands = np.maximum(1 - np.abs(2 * y - np.arange(3)[:, None]), 0)
  turn, ink = turn / 8, np.hypot(dx, dy) / 2  # So that all nine vary about as much.
  pieces = np.vstack([bands * dx, bands * dy, (1 - y) * turn, y * turn, ink]).T

  order = np.argsort(x)
  x, pieces = x[order], pieces[order]
  first, last = (np.searchsorted(x, centres + side * SLICE_WIDTH / 2) for side in (-1, 1))
  features = [
    np.cos(np.pi * (x[i:j] - centre) / SLICE_WIDTH) ** 2 @ pieces[i:j]
    for centre, i, j in zip(centres, first, last, strict=True)
  ]
  return centres, np.array(features)


def compose(characters: Sequence[Strokes], gaps: Iterable[float]) -> tuple[Strokes, np.ndarray]:
  """Writes characters in a row at one height, with `gaps` between them; negative ones overlap.

  Returns the normalised strokes and each character's left and right edge.
  """
  strokes: Strokes = []
  spans, left = [], 0.0
  for character, gap in zip(map(normalise, characters), [*gaps, 0], strict=True):
    strokes += [stroke + [left, 0] for stroke in character]
    spans.append((left, left + width(character)))
    left += max(width(character) + gap, 0)
  return strokes, np.array(spans)
