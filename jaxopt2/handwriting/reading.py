"""Reading an unsegmented string: the best path through the slices' reliabilities."""

from collections.abc import Sequence

import numpy as np


def best_path(reliabilities: np.ndarray, blank: np.ndarray, bonus: np.ndarray) -> list[int]:
  """The characters on the path with the highest score.

  A path cuts the slices into runs and gaps. A run scores its character's reliabilities, added over
  its slices, plus a bonus for its length.

  Args:
    reliabilities: (slices, characters).
    blank: The score of each slice as part of a gap.
    bonus: `bonus[k - 1, c]` is added for a run of k slices read as character c.
  """
  sums = np.cumsum(np.pad(reliabilities, ((1, 0), (0, 0))), axis=0)
  scores = np.zeros(len(sums))
  steps: list[tuple[int, int | None]] = [(0, None)]  # The way back from the end of each slice.
  for end in range(1, len(sums)):
    starts = end - 1 - np.arange(min(end, len(bonus)))
    runs = scores[starts, None] + sums[end] - sums[starts] + bonus[: len(starts)]
    length, character = np.unravel_index(np.argmax(runs), runs.shape)
    gap = scores[end - 1] + blank[end - 1]
    scores[end] = max(gap, runs[length, character])
    steps.append((end - 1, None) if gap >= scores[end] else (int(starts[length]), int(character)))
  path, end = [], len(reliabilities)
  while end > 0:
    end, read = steps[end]
    path += [] if read is None else [read]
  return path[::-1]


def edit_distance(truth: Sequence[int], guess: Sequence[int]) -> int:
  """The fewest substitutions, insertions and deletions that turn one into the other."""
  row = list(range(len(guess) + 1))
  for i, wanted in enumerate(truth, 1):
    above, row = row, [i]
    for j, got in enumerate(guess):
      row.append(min(above[j] + (wanted != got), above[j + 1] + 1, row[j] + 1))
  return row[-1]
