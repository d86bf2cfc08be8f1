"""Fletcher-Reeves stalls where Polak-Ribière does not: the paper's Figure 3, from real runs."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxopt2 as jo
from experiments.launching import launch
from jaxopt2.approximation import Trajectory, trajectory
from jaxopt2.studies.figures import new_figure, save_figure
from jaxopt2.studies.tables import markdown_table, percent

STEPS = 300
SEARCH = jo.brent(tolerance=1e-3)  # Eqs 35-40 assume exact line minimisation.
METHODS = {
  "Fletcher-Reeves": jo.fletcher_reeves(SEARCH, reset_every=None, max_step=None),
  "Polak-Ribière": jo.polak_ribiere(SEARCH, max_step=None),
  "Fletcher-Reeves, reset every n steps": jo.fletcher_reeves(SEARCH, max_step=None),
}
START = (-3.78, 0.02)


def hill_and_bowl(point: Any) -> jax.Array:
  x, y = point
  return (x**2 + y**2) / 2 + 6 * jnp.exp(-((x + 3.7) ** 2 + y**2) / 0.25)


def draw_paths(panel: Any) -> None:
  x, y = np.meshgrid(np.linspace(-4.8, 3.3, 200), np.linspace(-3, 3.8, 200))
  panel.contour(x, y, hill_and_bowl((x, y)), 14, colors="0.8", linewidths=0.7)
  for name in list(METHODS)[:2]:
    path = trajectory(hill_and_bowl, np.array(START), METHODS[name], 100)
    panel.plot(*path.params.T, ".-", markersize=3, linewidth=1)
    distances = " and ".join(f"{np.linalg.norm(path.params[i]):.1e}" for i in (10, 100))
    print(f"After 10 and 100 steps, {name} is {distances} from the bowl's centre.")
  panel.set(title="a hill and a bowl", aspect="equal")


def main(trials: int, seed: int, out: Path) -> None:
  key = jax.random.key(seed)
  figure, (left, middle, right) = new_figure(1, 3, size=(11, 3.6))
  draw_paths(left)
  problem, rows = jo.problems.sincos(), []
  for name, method in METHODS.items():
    trial = lambda key, method=method: trajectory(problem.loss, problem.init(key), method, STEPS)
    paths: Trajectory = jax.jit(jax.vmap(trial))(jax.random.split(key, trials))
    degrees = np.degrees(np.asarray(paths.angles))
    for panel, curves in (middle, degrees), (right, np.asarray(paths.values)):
      low, median, high = np.nanquantile(curves, [0.25, 0.5, 0.75], axis=0)
      panel.plot(median, linewidth=1, label=name)
      panel.fill_between(np.arange(len(median)), low, high, alpha=0.25)
    wide = degrees > 89
    shares = wide.mean(), np.sum(wide[:, 1:] & wide[:, :-1]) / max(np.sum(wide[:, :-1]), 1)
    solved = np.mean(np.asarray(paths.values[:, -1]) <= problem.target)
    rows.append([name, f"{np.nanmedian(degrees):.1f}", *map(percent, (*shares, solved))])
  middle.set(title="sin(x)cos(2x): angle from -gradient", xlabel="step", ylabel="degrees")
  right.set(title="sin(x)cos(2x): loss", xlabel="step", yscale="log")
  figure.legend(*right.get_legend_handles_labels(), loc="outside lower center", ncols=3)
  save_figure(figure, out / "stalling.png")
  header = ["Method", "Median angle", "Steps beyond 89°, %", "Of those, followed by another, %"]
  print("\n" + markdown_table([*header, f"Solved in {STEPS} steps, %"], rows))


if __name__ == "__main__":
  launch(main, 200, "Starts of the network.")
