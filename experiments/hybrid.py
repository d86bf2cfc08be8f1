"""Does back propagation followed by CG get the first's success rate at the second's cost?"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxopt2 as jo
from experiments.launching import launch
from jaxopt2.problems import PROBLEMS
from jaxopt2.studies.figures import new_figure, save_figure
from jaxopt2.studies.statistics import success_rate
from jaxopt2.studies.tables import count, markdown_table, percent

TITLES = {"xor": "XOR", "sincos": "sin(x)cos(2x)", "tan": "tan(x)"}
BUDGET = 5_000
HANDOVERS = (1, 10, 30, 100, 300, 1000)  # After 1, CG runs alone.
CONTENDERS: dict[str, tuple[Callable[[Any], jo.Method], Sequence[int]]] = {
  "hybrid()": (jo.hybrid, HANDOVERS),
  "BP at rate 0.1, then CG with no step limit": (
    lambda after: jo.sequence(jo.backprop(), jo.powell_cg(max_step=None), after),
    HANDOVERS,
  ),
  "BP at rate 0.1": (lambda after: jo.backprop(), (BUDGET,)),
}


def measure(
  problem: jo.Problem, make: Callable[[Any], jo.Method], handovers: Sequence[int], keys: jax.Array
) -> np.ndarray:
  """For each handover: the success rate, its interval, and the successes' mean evaluations."""

  def trial(key: jax.Array, after: jax.Array) -> jo.Result:
    start, method = problem.init(key), make(after)
    return jo.minimise(
      problem.loss, start, method=method, target=problem.target, max_evaluations=BUDGET
    )

  run = jax.jit(jax.vmap(trial, (0, None)))
  results = [run(keys, after) for after in handovers]
  return np.array([[*success_rate(r.success), jo.summarise(r).mean_evaluations] for r in results])


def main(trials: int, seed: int, out: Path) -> None:
  key = jax.random.key(seed)
  figure, axes = new_figure(1, len(TITLES), size=(9.5, 3.6))
  rows: dict[tuple[str, int], list[str]] = {}
  for panel, (name, title) in zip(axes, TITLES.items(), strict=True):
    keys = jax.random.split(key, trials * (5 if name == "xor" else 1))
    for label, (make, handovers) in CONTENDERS.items():
      rates, low, high, costs = measure(PROBLEMS[name](), make, handovers, keys).T
      for after, rate, cost in zip(handovers, rates, costs, strict=True):
        rows.setdefault((label, after), []).append(f"{percent(rate)} / {count(cost)}")
      spread = 100 * np.abs([low - rates, high - rates])
      panel.errorbar(costs, 100 * rates, spread, marker="o", markersize=4, label=label)
      panel.plot(costs[0], 100 * rates[0], "ks" if len(handovers) > 1 else "", fillstyle="none")
    panel.set(title=title, xlabel="mean evaluations of a success")
  axes[0].set_ylabel("success, % (square: CG alone)")
  figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
  save_figure(figure, out / "hybrid.png")
  print("Success % / mean evaluations of a success\n")
  when = lambda after: {1: "at once", BUDGET: "never"}.get(after, f"after {after}")
  table = [[label, when(after), *cells] for (label, after), cells in rows.items()]
  print(markdown_table(["Method", "CG takes over", *TITLES.values()], table))


if __name__ == "__main__":
  launch(main, 1_000, "Starts for each cell; XOR gets five times as many.")
