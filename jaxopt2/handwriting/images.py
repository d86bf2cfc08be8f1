"""Images of single characters: size normalisation and features."""

import numpy as np
from scipy import ndimage

from jaxopt2.handwriting.strokes import Strokes, resample

_SIDE = 18  # Pixels, after normalisation.
_ZONES = 4  # Along each side.
_DIRECTIONS = 4
_BLUR = 1.0


def rasterise(strokes: Strokes, side: int = 32) -> np.ndarray:
  """Draws pen strokes, stretched to fill a square picture whose first row is the top."""
  points = np.concatenate(strokes)
  corner, size = points.min(axis=0), np.ptp(points, axis=0)
  scaled = [(stroke - corner) / np.where(size > 0, size, 1) * (side - 5) + 2 for stroke in strokes]
  x, y = np.concatenate([resample(stroke, 0.5) for stroke in scaled]).round().astype(int).T
  picture = np.zeros((side, side), bool)
  picture[side - 1 - y, x] = True
  return ndimage.binary_dilation(picture).astype(float)


def image_features(picture: np.ndarray) -> np.ndarray:
  """How much edge runs in each of four directions, in each of 4 x 4 overlapping zones.

  The ink, which is positive, is first cropped and stretched to a standard square.
  """
  rows, columns = np.nonzero(picture > 0)
  if rows.size == 0:
    return np.zeros(_DIRECTIONS * _ZONES**2)
  ink = picture[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1].astype(float)
  ink = ndimage.zoom(ink, _SIDE / np.array(ink.shape), order=1, mode="nearest", grid_mode=True)
  ink = np.pad(ink, 2)
  down, right = (ndimage.gaussian_filter(ink, _BLUR, o, mode="constant") for o in ((1, 0), (0, 1)))

  turn = np.arctan2(down, right) / np.pi * _DIRECTIONS - np.arange(_DIRECTIONS)[:, None, None]
  distance = np.abs((turn + _DIRECTIONS / 2) % _DIRECTIONS - _DIRECTIONS / 2)
  edges = np.hypot(down, right) * np.maximum(1 - distance, 0)
  place = np.linspace(0, _ZONES - 1, len(ink))
  zones = np.maximum(1 - np.abs(place - np.arange(_ZONES)[:, None]), 0)
  amounts = (zones @ edges @ zones.T).ravel()
  return np.sqrt(amounts / amounts.sum())
