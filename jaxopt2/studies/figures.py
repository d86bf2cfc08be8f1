"""Making and saving figures, with no display and no change to Matplotlib's global state."""

import io
import os
from pathlib import Path
from typing import Any

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from jaxopt2.studies.files import replacing

DOTS_PER_INCH = 110


def new_figure(
  rows: int = 1, columns: int = 1, size: tuple[float, float] = (7.5, 4), **options: Any
) -> tuple[Figure, Any]:
  """Like `pyplot.subplots`. `size` is in inches."""
  figure = Figure(figsize=size, dpi=DOTS_PER_INCH, layout="constrained")
  FigureCanvasAgg(figure)
  axes = figure.subplots(rows, columns, **options)
  for panel in figure.axes:
    panel.spines[["top", "right"]].set_visible(False)
  return figure, axes


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> bytes:
  """Writes a PNG, making its folder if need be, and returns the file's bytes."""
  image = io.BytesIO()
  figure.savefig(image, format="png", dpi=DOTS_PER_INCH)
  with replacing(Path(path)) as file:
    file.write(image.getvalue())
  return image.getvalue()
