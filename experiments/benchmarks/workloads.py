"""Objectives as users write them. Methods' defaults are checked on these, not chosen on them.

Where data are simulated, the target is the loss at the parameters that made them.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special, stats

from jaxopt2 import Network, Problem
from jaxopt2.problems import regression

Array = jax.Array
_rng = np.random.default_rng


def normal(*shape: int, scale: float = 1.0) -> Callable[[Array], Array]:
  return lambda key: scale * jax.random.normal(key, shape)


def simulated(loss: Callable[[Any], Array], truth: Any, init: Callable[[Array], Any]) -> Problem:
  return Problem(loss, init, float(jax.jit(loss)(truth)))


def deep_tanh(
  samples: int = 50, sizes: tuple[int, ...] = (2, 4, 4, 1), error: float = 2e-3
) -> Problem:
  x = _rng(0).uniform(-1, 1, (samples, sizes[0]))
  network = Network(sizes, jnp.tanh, initialiser=jax.nn.initializers.lecun_normal())
  return regression(network, x, np.sin(2 * x[:, 0]) * x[:, 1] + x[:, -1] ** 2, error)


def gelu_classifier() -> Problem:
  labels = np.arange(60) % 3
  radius = np.linspace(0.2, 1, 60)
  x = radius[:, None] * np.stack([f(2.1 * labels + 3 * radius) for f in (np.cos, np.sin)], 1)
  network = Network((2, 6, 3), jax.nn.gelu)

  def loss(params: Any) -> Array:
    log_odds = jax.nn.log_softmax(network.apply(params, x))
    return -jnp.mean(log_odds[np.arange(60), labels])

  return Problem(loss, network.init, 0.05)


def mixture() -> Problem:
  means, widths = np.array([-2.0, 0.5, 3.0]), np.array([0.5, 0.8, 0.4])
  x = _rng(1).normal(np.resize(means, 100), np.resize(widths, 100))

  def loss(p: dict[str, Array]) -> Array:
    each = stats.norm.logpdf(jnp.asarray(x)[:, None], p["mean"], jnp.exp(p["log_width"]))
    return -jnp.mean(special.logsumexp(each + jax.nn.log_softmax(p["weight"]), axis=1))

  truth = {"mean": means, "log_width": np.log(widths), "weight": np.zeros(3)}
  zeros = np.zeros(3)
  return simulated(
    loss, truth, lambda k: {"mean": normal(3, scale=2)(k), "log_width": zeros, "weight": zeros}
  )


def _squared_distances(points: Array) -> Array:
  first, second = np.triu_indices(len(points), 1)
  return jnp.sum((points[first] - points[second]) ** 2, axis=1)


def lennard_jones() -> Problem:
  def energy(atoms: Array) -> Array:
    attraction = _squared_distances(atoms) ** -3
    return 4 * jnp.sum(attraction**2 - attraction)

  return Problem(energy, normal(7, 3, scale=0.7), -15.5)  # The four compact clusters lie below.


def thomson(charges: int = 60) -> Problem:
  def energy(points: Array) -> Array:
    on_sphere = points / jnp.linalg.norm(points, axis=1, keepdims=True)
    return jnp.sum(lax.rsqrt(_squared_distances(on_sphere)))

  return Problem(energy, normal(charges, 3), 1544.5)


def predator_prey() -> Problem:
  def trajectory(log_rates: Array) -> Array:
    a, b, c, d = jnp.exp(log_rates)
    rate = lambda z: jnp.stack([z[0] * (a - b * z[1]), z[1] * (d * z[0] - c)])

    def midpoint(z: Array, _: None) -> tuple[Array, Array]:
      z = z + 0.1 * rate(z + 0.05 * rate(z))
      return z, z

    return lax.scan(midpoint, jnp.array([2.0, 1.0]), length=50)[1]

  truth = np.log([1.1, 0.6, 0.9, 0.5])
  seen = np.asarray(jax.jit(trajectory)(truth)) + _rng(2).normal(0, 0.05, (50, 2))
  loss = lambda log_rates: jnp.mean((trajectory(log_rates) - seen) ** 2)
  return simulated(loss, truth, normal(4, scale=0.3))


def logistic(samples: int = 100, features: int = 20) -> Problem:
  rng = _rng(3)
  x, truth = rng.normal(size=(samples, features)), rng.normal(size=features) / features**0.5
  x *= np.geomspace(0.3, 3, features)
  signs = np.where(rng.logistic(x @ truth) > 0, 1.0, -1.0)
  loss = lambda w: jnp.mean(jax.nn.softplus(-signs * (x @ w))) + 1e-4 * w @ w
  return simulated(loss, truth, normal(features))


def negative_binomial() -> Problem:
  rng = _rng(4)
  x, truth = rng.normal(size=(100, 3)), np.array([0.5, -0.3, 0.8, 1.0, 1.1])
  counts = rng.poisson(rng.gamma(3, np.exp(x @ truth[:3] + 1) / 3)).astype(float)

  def loss(p: Array) -> Array:
    log_mean, shape = x @ p[:3] + p[3], jnp.exp(p[4])
    normaliser = special.gammaln(counts + shape) - special.gammaln(shape)
    spread = (counts + shape) * jnp.logaddexp(log_mean, p[4])
    return -jnp.mean(normaliser + counts * log_mean + shape * p[4] - spread)

  return simulated(loss, truth, normal(5))


def damped_wave() -> Problem:
  t, truth = np.linspace(0, 6, 64), np.array([1.5, 0.3, 2.0, 0.5])
  model = lambda p: p[0] * jnp.exp(-p[1] * t) * jnp.sin(p[2] * t + p[3])
  seen = np.asarray(model(truth)) + _rng(5).normal(0, 0.05, 64)
  loss = lambda p: jnp.sum(jnp.sqrt(1 + 100 * (model(p) - seen) ** 2))
  return simulated(loss, truth, lambda key: jax.random.uniform(key, (4,), maxval=3))


def factorisation() -> Problem:
  rng = _rng(6)
  matrix, known = rng.normal(size=(10, 2)) @ rng.normal(size=(2, 8)), rng.random((10, 8)) < 0.8
  loss = lambda f: jnp.sum(jnp.where(known, f[0] @ f[1].T - matrix, 0) ** 2)
  return Problem(loss, lambda key: tuple(jnp.split(normal(18, 2)(key), [10])), 1e-4)


def himmelblau() -> Problem:
  loss = lambda x: (x[0] ** 2 + x[1] - 11) ** 2 + (x[0] + x[1] ** 2 - 7) ** 2
  return Problem(loss, normal(2, scale=3), 1e-8)


def denoising(size: int = 10_000) -> Problem:
  truth = np.repeat(_rng(7).normal(size=size // 50), 50)
  noisy = truth + _rng(8).normal(0, 0.3, size)
  loss = lambda x: jnp.sum((x - noisy) ** 2) + 2 * jnp.sum(jnp.sqrt(1e-4 + jnp.diff(x) ** 2))
  return simulated(loss, truth, normal(size))


SMALL = (
  himmelblau,
  damped_wave,
  predator_prey,
  negative_binomial,
  mixture,
  logistic,
  lennard_jones,
  factorisation,
  deep_tanh,
  gelu_classifier,
)

# With the number of trials.
LARGE: dict[str, tuple[Callable[[], Problem], int]] = {
  "logistic_10000x50": (functools.partial(logistic, 10_000, 50), 128),
  "thomson_60": (thomson, 256),
  "tanh_8-32-1x1000": (functools.partial(deep_tanh, 1000, (8, 32, 1), 1e-2), 64),
  "tanh_8-64-64-1x256": (functools.partial(deep_tanh, 256, (8, 64, 64, 1), 1e-2), 16),
  "denoising_10000": (denoising, 32),
}


class Fit(NamedTuple):
  """A curve fit in bulk. `simulate` makes one fit's start and data from a key."""

  residuals: Callable[[Array, Array], Array]
  simulate: Callable[[Array], tuple[Array, Array]]
  bounds: tuple[Any, Any] | None = None


def _fit(
  model: Callable[[Array], Array], low: Any, high: Any, start: Any, noise: float, bounds: Any = None
) -> Fit:
  def simulate(key: Array) -> tuple[Array, Array]:
    truth_key, noise_key = jax.random.split(key)
    clean = model(jax.random.uniform(truth_key, (len(low),), float, np.array(low), np.array(high)))
    return jnp.array(start, float), clean + noise * jax.random.normal(noise_key, clean.shape)

  return Fit(lambda p, seen: model(p) - seen, simulate, bounds)


def gaussian_spot() -> Fit:
  """Height, centre, width and background, on 5 x 5 pixels."""
  row, column = np.indices((5, 5), float).reshape(2, -1)
  model = lambda p: (
    p[0] * jnp.exp(-((row - p[1]) ** 2 + (column - p[2]) ** 2) / (2 * p[3] ** 2)) + p[4]
  )
  return _fit(model, [400, 1.5, 1.5, 0.8, 5], [600, 2.5, 2.5, 1.2, 15], [500, 2, 2, 1, 10], 10)


def bounded_decay() -> Fit:
  """Height, rate and a background that often ends on its bound, at 32 times."""
  t = np.linspace(0, 4, 32)
  model = lambda p: p[0] * jnp.exp(-p[1] * t) + p[2]
  bounds = np.zeros(3), np.array([10.0, 10.0, 1.0])
  return _fit(model, [1, 0.5, 0], [3, 3, 0.03], [1, 1, 0.1], 0.05, bounds)
