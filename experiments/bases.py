"""Polynomials, a spline and a table beside the network, on the paper's 20 samples."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import scipy.linalg

import jaxopt2 as jo
from experiments.launching import launch
from jaxopt2 import approximation as ap
from jaxopt2.problems import regression
from jaxopt2.problems.van_der_smagt import sincos_samples, tan_samples
from jaxopt2.studies.figures import new_figure, save_figure
from jaxopt2.studies.tables import markdown_table

FUNCTIONS = {"sin(x)cos(2x)": (sincos_samples, 10), "tan(x)": (tan_samples, 5)}
DRAWN = ("Forsythe, degree 19", "cubic spline", "table, nearest", "network")
DEGREES = np.arange(20)


def fit_network(x: np.ndarray, y: np.ndarray, hidden: int, keys: jax.Array) -> Callable[[Any], Any]:
  """The network that fits the samples best, of one run from each key."""
  network = jo.Network((1, hidden, 1))
  residuals: Any = regression(network, x, y).residuals
  trial = lambda key: jo.least_squares(residuals, network.init(key), max_evaluations=2_000)
  results = jax.jit(jax.vmap(trial))(keys)
  best = jax.tree.map(lambda leaf: leaf[np.argmin(results.value)], results.params)
  return lambda at: network.apply(best, at[:, None])[:, 0]


def fit_all(x: np.ndarray, y: np.ndarray, hidden: int, keys: jax.Array) -> dict[str, Any]:
  polynomials = {"monomials": ap.fit_monomials, "Forsythe": ap.fit_forsythe}
  return {
    **{f"{name}, degree {d}": fit(x, y, d) for d in (10, 19) for name, fit in polynomials.items()},
    "cubic spline": ap.fit_spline(x, y),
    "table, nearest": ap.fit_table(x, y),
    "table, interpolated": ap.fit_table(x, y, smooth=True),
    "network": fit_network(x, y, hidden, keys),
  }


def draw_conditioning(panel: Any) -> None:
  x = np.linspace(0, 1, 20)
  monomials, basis = ap.monomial_normal_matrix(x, 19), ap.fit_forsythe(x, x, 19).basis(x)
  matrices = {
    "monomials": monomials,
    "Hilbert": scipy.linalg.hilbert(20),
    "Forsythe": basis.T @ basis,
  }
  conditions = {
    name: [np.linalg.cond(np.asarray(matrix)[: d + 1, : d + 1]) for d in DEGREES]
    for name, matrix in matrices.items()
  }
  for (name, curve), style in zip(conditions.items(), ("k-", "k:", "C0-"), strict=True):
    panel.semilogy(DEGREES, curve, style, label=name)
  panel.set(title="condition of the normal matrix", xlabel="degree", xticks=DEGREES[::5])
  panel.legend(frameon=False)
  rows = [[d, *(f"{curve[d]:.2g}" for curve in conditions.values())] for d in (2, 5, 10)]
  print(markdown_table(["Degree", *conditions], rows))


def main(trials: int, seed: int, out: Path) -> None:
  key = jax.random.key(seed)
  figure, axes = new_figure(1, 3, size=(10.5, 3.7))
  header = ["Root mean squared error"]
  rows: dict[str, list[str]] = {}
  for panel, (title, (samples, hidden)) in zip(axes, FUNCTIONS.items(), strict=False):
    (x, y), (dense, truth) = samples(), samples(2_000)
    # tan's pole lies between the two middle samples, where no error has a mean.
    scored = np.abs(truth) <= np.max(np.abs(y)) if title == "tan(x)" else np.isfinite(truth)
    header += [f"{title}, samples", f"{title}, between"]
    for name, fit in fit_all(x, y, hidden, jax.random.split(key, trials)).items():
      errors = fit(x) - y, (fit(dense) - truth)[scored]
      rows.setdefault(name, []).extend(f"{np.sqrt(np.mean(e**2)):.1e}" for e in errors)
      if name in DRAWN:
        panel.plot(dense, fit(dense), linewidth=1.1, label=name)
    panel.plot(x, y, "ko", markersize=3, label="samples")
    panel.set(title=title, xlabel="x", ylim=1.6 * np.max(np.abs(y)) * np.array([-1, 1]))
  print(markdown_table(header, [[name, *row] for name, row in rows.items()]), end="\n\n")
  draw_conditioning(axes[2])
  figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
  save_figure(figure, out / "bases.png")


if __name__ == "__main__":
  launch(main, 32, "Starts, of which the best network is kept.")
