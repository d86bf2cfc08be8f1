import numpy as np

from experiments import fair_settings, van_der_smagt
from jaxopt2 import studies
from jaxopt2.studies import manifest
from jaxopt2.studies import study as design


def test_the_papers_cg_is_set_beside_the_papers_figures(tmp_path):
  cg = {"CG": van_der_smagt.contenders()["CG"]}
  results = studies.run(studies.Study("xor", cg, trials=300, curves=0))
  [outcome] = results.outcomes
  per_search = outcome["evaluations"] / outcome["iterations"]
  assert 3 < np.median(per_search[outcome["success"]]) < 5  # As the paper says of its search.
  row = van_der_smagt.table(results).splitlines()[2]
  assert row.startswith(f"| XOR | CG | {100 * outcome['success'].mean():.1f} (")
  assert "| 82.1 |" in row and "| 79.2 |" in row


def test_every_figure_of_the_paper_is_drawn(stored):
  facts = manifest.read(stored)
  cells = [
    facts["cells"][0] | {"problem": p, "method": m} for p, m in van_der_smagt.HISTOGRAMS.values()
  ]
  manifest.write(stored, facts | {"cells": cells})
  for i in range(5, len(cells)):
    (stored / f"trials/{i:04d}.npz").write_bytes((stored / "trials/0004.npz").read_bytes())
  van_der_smagt.save_figures(studies.load(stored), stored)
  assert sorted(p.name for p in stored.glob("figure-*")) == [
    f"figure-{n:02d}.png" for n in range(5, 18)
  ]


def test_tuning_picks_by_each_measure_and_conclusions_need_significance(stored):
  design.recipes(studies.Study("xor", fair_settings.METHODS, fair_settings.GRID))
  results = studies.load(stored)
  entries = fair_settings.best_entries(results)
  backprop, cg = results.outcomes[:4], results.outcomes[4]
  assert entries["backprop", "success"]["success"].sum() == max(
    o["success"].sum() for o in backprop
  )
  assert entries["backprop", "ert"].ert.value == min(o.ert.value for o in backprop)
  assert fair_settings.grid_of(entries)["powell_cg.max_step"] == [np.inf, np.inf]
  pairs = (cg, backprop[0]), (backprop[0], cg), (cg, cg)
  assert [fair_settings.judge("ert", *pair).split(":")[0] for pair in pairs] == ["yes", "NO", "tie"]
