"""The recogniser of images: one row of features, and one decision, for each character."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxopt2.handwriting.files import Images
from jaxopt2.handwriting.images import image_features
from jaxopt2.handwriting.recogniser import Scores, Training, draw_per_class, train

# These settings were chosen on the training part of Binary Alphadigits alone.
FEW = Training(capacity=8, evaluations_per_size=30, weight_decay=0.03)
FULL = Training(capacity=12, evaluations_per_size=60, weight_decay=0.03)


class Part(NamedTuple):
  features: np.ndarray
  labels: np.ndarray

  def take(self, rows: np.ndarray) -> "Part":
    return Part(self.features[rows], self.labels[rows])


class Split(NamedTuple):
  training: Part
  test: Part
  names: str


def split(images: Images) -> Split:
  """The first two thirds of each character's images are for training, and the rest for testing."""
  whole = Part(np.array([image_features(picture) for picture in images.pictures]), images.labels)
  early = np.zeros(len(whole.labels), bool)
  for label in range(len(images.names)):
    (own,) = np.nonzero(whole.labels == label)
    early[own[: 2 * own.size // 3]] = True
  return Split(whole.take(early), whole.take(~early), images.names)


def score_draws(data: Split, draws: int, seed: int, training: Training = FEW) -> Scores:
  """The paper's protocol, 2 training and 2 test images of each character, drawn `draws` times."""
  rng = np.random.default_rng(seed)
  pick = lambda part: [
    draw_per_class(rng, part.labels, data.names, 2).ravel() for _ in range(draws)
  ]
  parts = (part.take(np.array(pick(part))) for part in (data.training, data.test))
  return _score(Split(next(parts), next(parts), data.names), draws, seed, training, axis=0)


def score_all(data: Split, starts: int, seed: int, training: Training = FULL) -> Scores:
  """Trains on the whole training part from `starts` random starts, and tests each."""
  return _score(data, starts, seed, training, axis=None)


def _score(data: Split, trials: int, seed: int, training: Training, axis: int | None) -> Scores:
  def trial(key: jax.Array, known: Part, test: Part) -> Scores:
    targets = jax.nn.one_hot(known.labels, len(data.names))
    recogniser = train(key, known.features, targets, training)
    guesses: Any = recogniser.reliabilities(test.features).argmax(axis=1)
    return Scores(recogniser.growth, test.labels, guesses)

  keys = jax.random.split(jax.random.key(seed), trials)
  return jax.device_get(jax.jit(jax.vmap(trial, (0, axis, axis)))(keys, data.training, data.test))
