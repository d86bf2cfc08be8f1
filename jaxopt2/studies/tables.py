"""Tables for Markdown and for the terminal."""

import math
import re
from collections.abc import Iterable, Sequence


def markdown_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
  """A table whose cells stay plain text, whatever they hold."""
  escape = lambda cell: re.sub(r"([\\|*`<]|\](?=\())", r"\\\1", _one_line(cell))
  lines = ["| " + " | ".join(map(escape, row)) + " |" for row in (header, *rows)]
  return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def text_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
  """Aligned columns: the first to the left, the others to the right."""
  cells = [[_one_line(cell) for cell in row] for row in (header, *rows)]
  first, *others = (max(map(len, column)) for column in zip(*cells, strict=True))
  lines = ("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]) for row in cells)
  return "\n".join(line.rstrip() for line in lines)


def count(number: float) -> str:
  """An evaluation count, or a mean of them. NaN, for no successful trial, is a dash."""
  if math.isnan(number):
    return "-"
  return f"{number:,.0f}" if number >= 99.95 or isinstance(number, int) else f"{number:.1f}"


def whole(number: float) -> str:
  """A quantile of counts."""
  return "-" if math.isnan(number) else f"{number:,.0f}"


def percent(fraction: float) -> str:
  """Shows 0 or 100 only for none or all."""
  decimals = 1
  while 0 < fraction < 1 and round(100 * fraction, decimals) in (0, 100):
    decimals += 1
  return f"{100 * fraction:.{decimals}f}"


def _one_line(cell: object) -> str:
  return "".join(letter if letter.isprintable() else " " for letter in str(cell))
