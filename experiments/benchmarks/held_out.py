"""Objectives that nothing was profiled or tuned on. Tune on `workloads.py`, and only time these."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special

from experiments.benchmarks.workloads import normal, simulated
from jaxopt2 import Network, Problem
from jaxopt2.problems import regression

Array = jax.Array
_rng = np.random.default_rng


def swish_network() -> Problem:
  x = _rng(10).uniform(-2, 2, (40, 2))
  return regression(Network((2, 5, 3, 1), jax.nn.silu), x, np.hypot(*x.T), 2e-3)


def autoencoder() -> Problem:
  angle = np.linspace(0, 3, 32)
  x = np.stack([np.cos(angle), np.sin(angle), angle / 3, np.cos(2 * angle)], 1)
  return regression(Network((4, 3, 4), jax.nn.softplus), x, x, 5e-3)


def recurrent() -> Problem:
  inputs = _rng(11).normal(size=30)
  wanted = np.convolve(inputs, [0.2, 0.5, 0.3])[:30]

  def loss(p: dict[str, Array]) -> Array:
    def cell(h: Array, x: Array) -> tuple[Array, Array]:
      h = jnp.tanh(p["w"] @ h + p["u"] * x)
      return h, p["v"] @ h

    return jnp.mean((lax.scan(cell, jnp.zeros(4), inputs)[1] - wanted) ** 2)

  def init(key: Array) -> dict[str, Array]:
    drawn = normal(6, 4, scale=0.3)(key)
    return {"w": drawn[:4], "u": drawn[4], "v": drawn[5]}

  return Problem(loss, init, 1e-3)


def garch() -> Problem:
  returns = _rng(12).standard_t(6, 100) * (1 + 0.5 * np.sin(np.arange(100) / 8))

  def loss(p: Array) -> Array:
    floor, shock, memory = jnp.exp(p[0]), jax.nn.sigmoid(p[1]), jax.nn.sigmoid(p[2])
    step = lambda variance, r: (floor + shock * r**2 + memory * variance, variance)
    variances = lax.scan(step, jnp.ones_like(floor), returns)[1]
    return jnp.mean(jnp.log(variances) + returns**2 / variances)

  return simulated(loss, np.array([-1.5, -1.5, 1.0]), normal(3))


def weibull_survival() -> Problem:
  rng = _rng(13)
  x, truth = rng.normal(size=(80, 6)), np.append(rng.normal(size=6) / 3, 0.4)
  times = np.exp(x @ truth[:6]) * rng.weibull(np.exp(0.4), 80)
  seen, log_times = times < 2, np.log(np.minimum(times, 2))

  def loss(p: Array) -> Array:
    z = jnp.exp(p[6]) * (log_times - x @ p[:6])
    return jnp.mean(jnp.exp(z) - jnp.where(seen, p[6] + z, 0))

  return simulated(loss, truth, normal(7, scale=0.5))


def softmax_regression() -> Problem:
  rng = _rng(14)
  x, truth = rng.normal(size=(90, 8)), rng.normal(size=(8, 4))
  labels = np.eye(4)[np.argmax(x @ truth + rng.gumbel(size=(90, 4)), 1)]
  loss = lambda w: jnp.mean(special.logsumexp(x @ w, 1) - jnp.sum(labels * (x @ w), 1))
  return simulated(loss, truth, normal(8, 4))


def sensor_positions() -> Problem:
  truth = _rng(15).uniform(-1, 1, (12, 2))
  distances = lambda p: jnp.sqrt(jnp.sum((p[:, None] - p) ** 2, -1) + jnp.eye(12))
  seen = np.asarray(distances(truth))
  return Problem(lambda p: jnp.sum((distances(p) - seen) ** 2), normal(12, 2), 1e-4)


def robot_arm() -> Problem:
  def loss(joints: Any) -> Array:
    angles = jnp.cumsum(joints)
    tip = jnp.stack([jnp.cos(angles).sum(), jnp.sin(angles).sum()])
    return jnp.sum((tip - jnp.array([3.0, 4.0])) ** 2) + 1e-2 * jnp.sum(jnp.diff(joints) ** 2)

  return Problem(loss, normal(8), 1e-2)


HELD_OUT = (
  garch,
  weibull_survival,
  robot_arm,
  sensor_positions,
  recurrent,
  autoencoder,
  softmax_regression,
  swish_network,
)
