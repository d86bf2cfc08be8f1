"""The recogniser of pen strokes: a network labels slices, and its outputs are added over them."""

import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxopt2.handwriting.files import DIGITS, DataError, PenDigit
from jaxopt2.handwriting.reading import best_path, edit_distance
from jaxopt2.handwriting.recogniser import Recogniser, Scores, Training, draw_per_class, train
from jaxopt2.handwriting.strokes import STRIDE, Strokes, compose, normalise, slice_features, width

# These settings were chosen on the UCI training file alone, holding out every third writer.
FEW = Training(capacity=16, evaluations_per_size=40, weight_decay=0.2)
FULL = Training(capacity=32, evaluations_per_size=60, weight_decay=0.03, min_gain=0.002)
_READING_STRIDE = STRIDE / 4  # Fine enough to find a narrow 1 between its neighbours.
_WIDEST = 2.0  # Digit, in heights.
_WIDTH_WEIGHT, _DIGIT_COST = 0.03, 0.03  # Against reliability times width.
_STRING_LENGTH = 5


class Reader(NamedTuple):
  """A recogniser, with what it knows of each digit's width: a bonus as `best_path` takes it."""

  recogniser: Recogniser
  bonus: np.ndarray

  def read(self, strokes: Strokes) -> list[int]:
    """The digits in one line of writing, of any size. They may touch."""
    return self.read_all([strokes])[0]

  def read_all(self, lines: Sequence[Strokes]) -> list[list[int]]:
    paths = []
    for outputs in _reliabilities(self.recogniser, lines, _READING_STRIDE):
      blank = 1 - outputs.sum(axis=1)
      paths.append(best_path(outputs * _READING_STRIDE, blank * _READING_STRIDE, self.bonus))
    return paths


def _features(strokes: Strokes, stride: float = STRIDE) -> np.ndarray:
  return slice_features(normalise(strokes), stride)[1]


def _labels(samples: Sequence[PenDigit]) -> np.ndarray:
  return np.array([sample.label for sample in samples])


def _reliabilities(
  recogniser: Recogniser, lines: Sequence[Strokes], stride: float
) -> list[np.ndarray]:
  features = [_features(line, stride) for line in lines]
  ends = np.cumsum([len(rows) for rows in features])
  padding = np.zeros((-ends[-1] % 1024, 9))  # Every new shape would be compiled afresh.
  outputs = np.asarray(recogniser.reliabilities(np.vstack([*features, padding])))
  return np.split(outputs, ends)[:-1]


def score(recogniser: Recogniser, samples: Sequence[PenDigit]) -> Scores:
  """Reads single digits, each as the one with the highest total over its slices."""
  outputs = _reliabilities(recogniser, [sample.strokes for sample in samples], STRIDE)
  guesses = np.array([rows.sum(axis=0).argmax() for rows in outputs])
  return Scores(recogniser.growth, _labels(samples), guesses)


def _strings(rng: np.random.Generator, samples: Sequence[PenDigit]) -> list[list[PenDigit]]:
  """Deals every sample into a random string with others by the same writer."""
  writer = lambda sample: sample.writer or ""
  shuffled = sorted((samples[i] for i in rng.permutation(len(samples)).tolist()), key=writer)
  hands = [list(own) for _, own in itertools.groupby(shuffled, writer)]
  return [own[i : i + _STRING_LENGTH] for own in hands for i in range(0, len(own), _STRING_LENGTH)]


def train_reader(samples: Sequence[PenDigit], seed: int, training: Training = FULL) -> Reader:
  """Trains on strings composed from `samples`, since a slice also sees the next digit's edge."""
  rng, labels = np.random.default_rng(seed), _labels(samples)
  draw_per_class(rng, labels, DIGITS, 1)  # Fails if a digit is absent.
  features, targets = [], []
  for string in _strings(rng, samples):
    apart = rng.random(len(string) - 1) < 0.3
    gaps = np.where(apart, 0.5, rng.uniform(-0.1, 0.4, apart.size))
    strokes, spans = compose([sample.strokes for sample in string], gaps)
    centres, rows = slice_features(strokes)
    outside = np.maximum(spans[:, 0] - centres[:, None], centres[:, None] - spans[:, 1])
    inked = outside.min(axis=1, keepdims=True) < STRIDE / 4  # In a gap every output should be 0.
    features.append(rows)
    targets.append(np.eye(10)[_labels(string)[outside.argmin(axis=1)]] * inked)
  recogniser = train(jax.random.key(seed), np.vstack(features), np.vstack(targets), training)
  widths = np.array([width(normalise(sample.strokes)) for sample in samples])
  return Reader(recogniser, _width_bonus(widths, labels))


def _width_bonus(widths: np.ndarray, labels: np.ndarray) -> np.ndarray:
  """Favours runs near a digit's usual width, taking the logarithm of that to be normal."""
  margin = STRIDE / 2  # A digit's outputs reach a little beyond its ink.
  runs = np.log(np.arange(_READING_STRIDE, _WIDEST, _READING_STRIDE))
  known = [np.log(widths[labels == digit] + margin) for digit in range(10)]
  deviations = np.stack([(runs - own.mean()) / max(own.std(), 0.1) for own in known], axis=1)
  return -_WIDTH_WEIGHT * deviations**2 / 2 - _DIGIT_COST


def string_errors(
  reader: Reader, samples: Sequence[PenDigit], gaps: tuple[float, float], seed: int
) -> tuple[float, float]:
  """The digit error rate, and the share of strings read wrongly, on strings composed of `samples`.

  The gaps between digits are uniform over the range `gaps`, in heights.
  """
  rng = np.random.default_rng(seed)
  strings = _strings(rng, samples)
  lines = [
    compose([s.strokes for s in own], rng.uniform(*gaps, len(own) - 1))[0] for own in strings
  ]
  paths = reader.read_all(lines)
  errors = [edit_distance([s.label for s in own], p) for own, p in zip(strings, paths, strict=True)]
  return sum(errors) / len(samples), np.count_nonzero(errors) / len(strings)


Draw = tuple[list[PenDigit], list[PenDigit]]  # Samples to train on, and samples to test.


def draw_one_writer(rng: np.random.Generator, samples: Sequence[PenDigit]) -> Draw:
  """The paper's 5 training and 6 test samples of each digit, all by one random writer."""
  writers = sorted({sample.writer for sample in samples if sample.writer is not None})
  if not writers:
    raise DataError("No sample names its writer, as `.COMMENT label writer index` would.")
  writer = rng.choice(writers)
  own = [sample for sample in samples if sample.writer == writer]
  drawn = draw_per_class(rng, _labels(own), DIGITS, 5 + 6)
  return [own[i] for i in drawn[:, :5].flat], [own[i] for i in drawn[:, 5:].flat]


def draw_across_writers(
  rng: np.random.Generator, known: Sequence[PenDigit], unseen: Sequence[PenDigit]
) -> Draw:
  """The paper's 5 training samples of each digit from `known`, and its 6 tests from `unseen`."""
  first, second = (
    [samples[i] for i in draw_per_class(rng, _labels(samples), DIGITS, count).flat]
    for samples, count in ((known, 5), (unseen, 6))
  )
  return first, second


def score_draws(draws: Sequence[Draw], seed: int, training: Training = FEW) -> Scores:
  """Trains a recogniser on each draw, all in one call, and tests it."""
  features, targets = [], []
  for samples, _ in draws:
    slices = [_features(sample.strokes) for sample in samples]
    features.append(np.vstack(slices))
    targets.append(np.eye(10)[np.repeat(_labels(samples), [len(rows) for rows in slices])])
  most = max(map(len, features))
  pad = lambda sets: np.stack([np.pad(rows, ((0, most - len(rows)), (0, 0))) for rows in sets])
  one = lambda key, features, targets: train(key, features, targets, training, targets.any(axis=1))
  keys = jax.random.split(jax.random.key(seed), len(draws))
  trained = jax.device_get(jax.jit(jax.vmap(one))(keys, pad(features), pad(targets)))

  tests = [
    score(jax.tree.map(operator.itemgetter(i), trained), samples)
    for i, (_, samples) in enumerate(draws)
  ]
  return jax.tree.map(lambda *leaves: np.stack(leaves), *tests)
