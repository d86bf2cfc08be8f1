"""Beigi's (1993) growing network against restarts, perturbation and annealing, at equal budgets.

The rivals train a fixed network: one of the usual size, and one as large as growth may become.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxopt2 as jo
from experiments.launching import launch
from jaxopt2.global_search import anneal, perturb, restart
from jaxopt2.studies.figures import new_figure, save_figure
from jaxopt2.studies.tables import markdown_table, percent, whole


class Contest(NamedTuple):
  make: Callable[[int], jo.Problem]
  usual: int  # Hidden units.
  capacity: int
  budgets: tuple[int, ...]
  temperature: float


# The temperatures and the noise did best, on other starts, of values a factor of 3 to 10 apart.
CONTESTS = {
  "XOR": Contest(jo.problems.logistic_xor, 2, 6, (30, 100, 300, 1_000), 0.01),
  "tan(x)": Contest(jo.problems.tan, 5, 8, (100, 300, 1_000, 3_000), 1.0),
}
NOISE = 10.0
METHOD = jo.lsfl(lower_bound=0.0)
Trial = Callable[[jax.Array, Any], Any]


def strategies(contest: Contest) -> dict[str, Trial]:
  make, usual, capacity, _, temperature = contest
  small, large = make(usual), make(capacity)

  def growing(per_size: int) -> Trial:
    options: Any = {"method": METHOD, "target": large.target, "evaluations_per_size": per_size}
    return lambda key, n: jo.grow(large.loss, large.init(key), max_evaluations=n, **options)

  def rival(search: Callable[..., jo.Result], problem: jo.Problem, **options: Any) -> Trial:
    return lambda key, n: search(problem, key, max_evaluations=n, **options)

  return {
    f"Growing, up to {capacity} units": growing(1_000),
    f"Growing, up to {capacity} units, 50 evaluations a size": growing(50),
    f"Restarts, {usual} units": rival(restart, small, method=METHOD),
    f"Restarts, {capacity} units": rival(restart, large, method=METHOD),
    f"Perturb and continue, {usual} units": rival(perturb, small, method=METHOD, noise=NOISE),
    f"Annealing, {usual} units": rival(anneal, small, temperature=temperature),
  }


def main(trials: int, seed: int, out: Path) -> None:
  keys = jax.random.split(jax.random.key(seed), trials)
  figure, panels = new_figure(1, len(CONTESTS), (10, 4.6), sharey=True)
  for (title, contest), panel in zip(CONTESTS.items(), panels, strict=True):
    rows, budgets = [], contest.budgets
    for name, trial in strategies(contest).items():
      solve = jax.jit(jax.vmap(trial, (0, None)))
      results = [jax.device_get(solve(keys, budget)) for budget in budgets]
      rates, last = [result.success.mean() for result in results], results[-1]
      units = whole(np.median(last.units)) if isinstance(last, jo.Growth) else ""
      rows.append(
        [name, *map(percent, rates), whole(float(jo.summarise(last).median_evaluations)), units]
      )
      panel.plot(budgets, rates, "o-", label=name)
    header = [title, *(f"% solved in {n:,}" for n in budgets), "Median evaluations", "Median units"]
    print(markdown_table(header, rows), end="\n\n", flush=True)
    panel.set(title=title, xscale="log", xlabel="Budget, in evaluations")
    panel.legend(frameon=False, fontsize=8, loc="upper center", bbox_to_anchor=(0.5, -0.18))
  panels[0].set_ylabel("Share of starts solved")
  save_figure(figure, Path(out, "growing.png"))
  print(f"Figure: {Path(out, 'growing.png')}")


if __name__ == "__main__":
  launch(main, 500, "Starts for each cell.")
