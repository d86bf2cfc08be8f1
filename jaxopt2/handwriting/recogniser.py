"""A growing network, trained by LSFL, with one output for each character."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxopt2.global_search import Growth, grow
from jaxopt2.handwriting.files import DataError
from jaxopt2.methods.davidon import lsfl
from jaxopt2.problems.network import Network, uniform


@dataclasses.dataclass(frozen=True)
class Training:
  """How to train a recogniser.

  Attributes:
    capacity: The most hidden units.
    evaluations_per_size: The most passes over the data between one new unit and the next.
    weight_decay: The loss is the sum of squared errors plus this times that of the weights.
    min_gain: Growth ends when units lower the loss by less than this fraction.
  """

  capacity: int
  evaluations_per_size: int
  weight_decay: float
  min_gain: float = 0.01


class Recogniser(NamedTuple):
  growth: Growth
  centre: jax.Array  # Of the training features, which are standardised.
  spread: jax.Array

  def reliabilities(self, features: Any) -> jax.Array:
    """For each row of `features`, each character's output, from 0 to 1."""
    first, last = self.growth.params
    network = _network(*first.weights.shape, last.biases.size)
    return network.apply(self.growth.params, (features - self.centre) / self.spread)


def _squash(x: jax.Array) -> jax.Array:
  """A sigmoid with slow tails. A logistic output that sinks to 0 in the first sizes stays there."""
  return (1 + x * jax.lax.rsqrt(1 + x * x)) / 2


def _network(*sizes: int) -> Network:
  return Network(sizes, jnp.tanh, _squash, uniform(0.5))


@functools.partial(jax.jit, static_argnames="training")
def train(
  key: jax.Array, features: Any, targets: Any, training: Training, present: Any = None
) -> Recogniser:
  """Trains outputs towards `targets`: in each row, 1 for the right character and 0 for the rest.

  `present` is False for rows that are only padding, so that `vmap` can take sets of unequal size.
  """
  rows = jnp.ones((len(features), 1), bool) if present is None else present[:, None]
  centre = jnp.mean(features, axis=0, where=rows)
  # One spread for all: a dozen samples may happen to agree on a feature, which would magnify it.
  spread = jnp.sqrt(jnp.mean(jnp.var(features, axis=0, where=rows)))
  spread = jnp.where(spread > 0, spread, 1)
  inputs = (features - centre) / spread
  network = _network(features.shape[1], training.capacity, targets.shape[1])

  def loss(params: Any) -> jax.Array:
    error = jnp.sum((network.apply(params, inputs) - targets) ** 2, where=rows)
    return error + training.weight_decay * sum(jnp.sum(layer.weights**2) for layer in params)

  growth = grow(
    loss,
    network.init(key, features.dtype),
    # The curvature grows with the rows. A bolder first H spends each short size on halving.
    method=lsfl(lower_bound=0.0, initial_scale=20 / jnp.sum(rows)),
    evaluations_per_size=training.evaluations_per_size,
    min_gain=training.min_gain,
  )
  return Recogniser(growth, centre, spread)


class Scores(NamedTuple):
  """A recogniser's test. With several draws, every array has a leading axis of them."""

  growth: Growth
  truth: np.ndarray
  guesses: np.ndarray

  @property
  def accuracy(self) -> np.ndarray:
    return np.mean(self.truth == self.guesses, axis=-1)


def draw_per_class(
  rng: np.random.Generator, labels: np.ndarray, names: str, count: int
) -> np.ndarray:
  """The indices of `count` different samples of each character, a row for each."""
  drawn = []
  for label, name in enumerate(names):
    (own,) = np.nonzero(labels == label)
    if own.size < count:
      raise DataError(f"The test needs {count} samples of {name}, but the data has {own.size}.")
    drawn.append(rng.choice(own, count, replace=False))
  return np.array(drawn)


def confusion(truth: Any, guesses: Any, classes: int) -> np.ndarray:
  """Counts, with a row for each true character and a column for each guess."""
  pairs = np.ravel(truth) * classes + np.ravel(guesses)
  return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)
