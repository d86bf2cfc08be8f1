"""Figure 3 of Beigi (1993): XOR and the encoder, as distributions beside the paper's single runs.

E is the sum of squared errors, P passes over the data, G gradients and F floating-point operations.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

import jaxopt2 as jo
from experiments.launching import launch
from jaxopt2.studies.figures import new_figure, save_figure
from jaxopt2.studies.statistics import ecdf
from jaxopt2.studies.tables import markdown_table, percent

PROBLEMS = {"XOR": jo.problems.logistic_xor, "Encoder": jo.problems.encoder}
PAPER = {  # E, P, G, F
  ("XOR", "SD"): (2.8e-5, 8553, 8465, 8.0e6),
  ("XOR", "BFGS"): (4e-16, 15, 6, 2.54e4),
  ("XOR", "SSVM"): (0, 11, 4, 1.1e4),
  ("XOR", "LSFL"): (1.8e-3, 17, 9, 2.3e4),
  ("Encoder", "SD"): (8.0e-5, 1352, 1194, 3.8e6),
  ("Encoder", "BFGS"): (1.0e-17, 36, 11, 5.1e5),
  ("Encoder", "SSVM"): (3.7e-6, 33, 10, 1.4e5),
  ("Encoder", "LSFL"): (3.4e-3, 11, 9, 7.5e4),
}
LEAST_ERROR = 1e-17  # Stands for the paper's E = 0, which logistic outputs only approach.

# H = I for E is H = 2 I for the loss, which is E / 2.
_TEXTBOOK: Any = {"initial_scale": 2.0, "max_step": None, "reset_growth": None}
METHODS = {
  "SD": jo.steepest_descent(jo.backtracking()),
  "BFGS": jo.bfgs(**_TEXTBOOK),
  "SSVM": jo.ssvm(**_TEXTBOOK),
  "ILSL": jo.hoshino(**_TEXTBOOK),
  "Davidon": jo.davidon(lower_bound=0.0, **_TEXTBOOK),
  "LSFL": jo.lsfl(lower_bound=0.0, **_TEXTBOOK),
}
SEARCH_NEEDS_SLOPES = {"BFGS", "SSVM"}  # The others need a gradient only where they step to.


class Runs(NamedTuple):
  success: np.ndarray
  error: np.ndarray
  passes: np.ndarray
  gradients: np.ndarray
  operations: np.ndarray


def operations(function: Callable[..., Any], *args: Any) -> float:
  """XLA's count for one call, with each elementary function as one operation."""
  costs: Any = jax.jit(function).lower(*args).cost_analysis()
  return costs["flops"] + costs.get("transcendentals", 0)


def runner(problem: jo.Problem, name: str, keys: jax.Array) -> Callable[[float], Runs]:
  """A function from the E to stop at to the runs of one method."""
  method = METHODS[name]
  x, unravel = ravel_pytree(problem.init(keys[0]))
  loss = lambda x: problem.loss(unravel(x))
  point = jo.Point(x, *jax.value_and_grad(loss)(x))
  per_pass = operations(loss, x)
  per_gradient = operations(jax.value_and_grad(loss), x) - per_pass
  per_step = operations(method.update, jax.eval_shape(method.init, point), point)

  def trial(key: jax.Array, target: float) -> jo.Result:
    start, once = problem.init(key), jo.Stopping(restarts=0)
    return jo.minimise(problem.loss, start, method=method, target=target, stopping=once)

  solve = jax.jit(jax.vmap(trial, (0, None)))

  def run(error: float) -> Runs:
    result = jax.device_get(solve(keys, error / 2))
    passes, steps = result.evaluations, result.iterations
    gradients = passes if name in SEARCH_NEEDS_SLOPES else steps + 1
    total = passes * per_pass + gradients * per_gradient + steps * per_step
    return Runs(result.success, 2 * result.value, passes, gradients, total)

  return run


def cells(runs: Runs, paper: tuple[float, ...] | None = None) -> list[str]:
  """Success, then the median and the 5% and 95% points of E, P, G and F in the successful runs."""
  row = [percent(runs.success.mean())]
  for i, (values, form) in enumerate(zip(runs[1:], (".1e", ",.0f", ",.0f", ".1e"), strict=True)):
    show = lambda v, form=form: format(v, form).replace("e+0", "e").replace("e-0", "e-")
    text = "-"
    if runs.success.any():
      median, low, high = map(show, np.quantile(values[runs.success], [0.5, 0.05, 0.95]))
      text = f"{median} ({low} to {high})"
    row.append(text + (f" [{show(paper[i]) if paper[i] else 0}]" if paper else ""))
  return row


def main(trials: int, seed: int, out: Path) -> None:
  keys = jax.random.split(jax.random.key(seed), trials)
  figure, panels = new_figure(1, 2, (10, 3.6), sharey=True)
  as_in_paper, level = [], []
  for (title, make), panel in zip(PROBLEMS.items(), panels, strict=True):
    common = PAPER[title, "LSFL"][0]
    for name in METHODS:
      run = runner(make(), name, keys)
      runs = run(common)
      level.append([title, name, *cells(runs)])
      panel.step(*ecdf(np.where(runs.success, runs.passes, 0)), where="post", label=name)
      if paper := PAPER.get((title, name)):
        runs = run(max(paper[0], LEAST_ERROR))
        as_fast = percent(np.mean(runs.success & (runs.passes <= paper[1])))
        as_in_paper.append([title, name, *cells(runs, paper), as_fast])
    panel.axvline(PAPER[title, "LSFL"][1], color="black", linestyle=":", label="The paper's LSFL")
    panel.set(title=f"{title}, to E = {common}", xscale="log", xlabel="Passes over the data (P)")
  panels[0].set(ylabel="Share of starts solved", ylim=(0, 1.02))
  panels[1].legend(frameon=False, fontsize=9)

  header = ["Problem", "Method", "Success %", "E", "P", "G", "F"]
  print("Each method to its own E in the paper, whose figures are in square brackets:\n")
  print(markdown_table([*header, "% within the paper's P"], as_in_paper))
  print("\nAll methods to the paper's E for LSFL:\n")
  print(markdown_table(header, level))
  save_figure(figure, Path(out, "beigi-table.png"))
  print(f"\nFigure: {Path(out, 'beigi-table.png')}")


if __name__ == "__main__":
  launch(main, 10_000, "Starts for each row.")
