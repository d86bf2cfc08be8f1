"""Bounded fits with many active bounds, against SciPy's `least_squares` and L-BFGS-B."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize

import jaxopt2 as jo
from experiments.launching import launch
from jaxopt2.studies.tables import markdown_table

T, (ROW, COLUMN) = np.linspace(0, 4, 32), np.mgrid[:5, :5].reshape(2, -1)
Model = Callable[[Any], Any]
# Each has a model, the range of the true parameters, narrower bounds, and the noise.
FITS: dict[str, tuple[Model, Any, Any, float]] = {
  "Decay": (
    lambda p: p[0] * jnp.exp(-p[1] * T) + p[2],
    ([0.5, 0.1, -0.5], [4, 4, 1]),
    ([0, 0, 0], [2.5, 2, 0.6]),
    0.05,
  ),
  "Two decays": (
    lambda p: p[0] * jnp.exp(-p[1] * T) + p[2] * jnp.exp(-p[3] * T),
    ([0.5, 2, 0.5, 0.1], [4, 6, 3, 1]),
    ([0, 1.5, 0, 0.3], [3, 4, 2, 1.2]),
    0.02,
  ),
  "Gaussian spot": (
    lambda p: p[0] * jnp.exp(-((ROW - p[1]) ** 2 + (COLUMN - p[2]) ** 2) / (2 * p[3] ** 2)) + p[4],
    ([200, 1, 1, 0.6, -5], [700, 3, 3, 1.6, 20]),
    ([0, 1.5, 1.5, 0.8, 0], [500, 2.5, 2.5, 1.3, 15]),
    5,
  ),
  "Polynomial": (
    lambda p: np.vander(T / 4, 8) @ p,
    ([-2] * 8, [2] * 8),
    ([-0.5] * 8, [0.5] * 8),
    0.01,
  ),
}


def compare(name: str, trials: int, rng: np.random.Generator) -> list[Any]:
  model, truths, box, noise = FITS[name]
  starts, true = (rng.uniform(low, high, (trials, len(box[0]))) for low, high in (box, truths))
  data = np.asarray(jax.vmap(model)(true))
  data = data + noise * rng.normal(size=data.shape)
  residuals = jax.jit(lambda p, y: model(p) - y)
  loss = lambda p, y: jnp.sum(residuals(p, y) ** 2) / 2
  jacobian, evaluate = jax.jit(jax.jacfwd(residuals)), jax.jit(jax.value_and_grad(loss))

  def scipy_values(x: Any, y: Any) -> tuple[float, float]:
    tight = {"ftol": 1e-12, "gtol": 1e-12}
    fit = optimize.least_squares(residuals, x, jacobian, box, args=(y,), xtol=1e-12, **tight)
    limits = optimize.Bounds(*box)
    found = optimize.minimize(evaluate, x, (y,), "L-BFGS-B", True, bounds=limits, options=tight)
    return fit.cost, found.fun

  peers = np.array(list(map(scipy_values, starts, data))).T
  fits = jax.vmap(lambda x, y: jo.least_squares(residuals, x, args=(y,), bounds=box))(starts, data)
  minima = jax.vmap(lambda x, y: jo.minimise(loss, x, args=(y,), bounds=box))(starts, data)
  active = np.mean((fits.params == np.array(box[0])) | (fits.params == np.array(box[1])))
  tally = lambda a, b: f"{np.sum(a > b * (1 + 1e-6))} / {np.sum(a < b * (1 - 1e-6))}"
  return [name, f"{active:.0%}", tally(fits.value, peers[0]), tally(minima.value, peers[1])]


def main(trials: int, seed: int, out: Path) -> None:
  rng = np.random.default_rng([0, seed])
  header = [
    "Model",
    "Parameters on a bound",
    "least_squares worse / better",
    "minimise worse / better",
  ]
  print(markdown_table(header, [compare(name, trials, rng) for name in FITS]))


if __name__ == "__main__":
  launch(main, 500, "Fits of each model.")
