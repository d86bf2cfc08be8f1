"""A study stored in format version 1, read with jaxopt2 and without."""

import base64
import csv
import html.parser
import json

import numpy as np
import pytest

import jaxopt2 as jo
from jaxopt2 import studies
from jaxopt2.studies import manifest, plots, profiles, summaries, tables


def rows(text):
  return list(csv.DictReader(text.splitlines()))


def test_numpy_alone_reads_the_trials_and_finds_the_summarys_figures(stored):
  facts = json.loads((stored / "manifest.json").read_text(), parse_constant=pytest.fail)
  assert facts["format_version"] == 1 and facts["trials"] == 40
  assert {"flags", "seed", "dtype", "engine", "device", "versions"} <= facts.keys()
  for row in rows((stored / "summary.csv").read_text()):
    with np.load(stored / row["file"], allow_pickle=False) as file:
      arrays = dict(file)
    success, evaluations = arrays["success"], arrays["evaluations"]
    assert float(row["success_rate"]) == success.mean()
    assert float(row["ert"]) == pytest.approx(evaluations.sum() / success.sum())
    assert float(row["evaluations_q50"]) == np.median(evaluations[success])
    assert int(row["stalled"]) == np.sum(arrays["status"] == 3)
    assert float(row["best_value"]) == arrays["value"].min()


def test_the_stored_summary_is_reproduced(stored):
  expected = rows((stored / "summary.csv").read_text())
  found = rows(summaries.csv_text(studies.load(stored)))
  for old, new in zip(expected, found, strict=True):
    for name in ("ert_low", "ert_high"):  # NumPy may change its random streams.
      assert float(new.pop(name)) == pytest.approx(float(old.pop(name)), rel=0.2)
    assert old.items() <= new.items()


def test_selecting_and_asking(stored):
  results = studies.load(stored)
  outcome = results.select(method="powell_cg")
  assert outcome.cell.settings == {"max_step": np.inf}
  with pytest.raises(ValueError, match="4 outcomes match"):
    results.select(method="backprop")
  with pytest.raises(KeyError, match="Choose from .*evaluations"):
    outcome["steps"]

  easy, hard, both = outcome.ecdf(0.3), outcome.ecdf(), outcome.ecdf(0.3, 0.05)
  assert hard[1][-1] == outcome.success_rate.value < easy[1][-1] == np.mean(outcome["value"] <= 0.3)
  assert both[1][-1] == pytest.approx((easy[1][-1] + hard[1][-1]) / 2)
  best = outcome.best()
  layers = [
    jo.problems.network.Layer(*pair) for pair in zip(*[iter(best.params.values())] * 2, strict=True)
  ]
  assert jo.problems.xor().loss(layers) == pytest.approx(best.value)


def test_profiles_follow_their_definitions(stored):
  [contest] = studies.load(stored).contests
  costs = np.array([np.where(o["success"], o["evaluations"], np.inf) for o in contest.finalists])
  limits = np.array([1, 2.5, 8, 1e9])
  performance = profiles.performance_profile([contest, contest], limits)
  data = profiles.data_profile([contest], limits)
  for method, cost in zip(["backprop", "powell_cg"], costs, strict=True):
    within = [np.mean((cost < np.inf) & (cost <= limit * costs.min(axis=0))) for limit in limits]
    np.testing.assert_allclose(performance[method], within)
    np.testing.assert_allclose(data[method], [np.mean(cost <= limit * 10) for limit in limits])


def test_the_verdict_says_when_a_lead_is_not_significant(stored):
  results = studies.load(stored)
  cg, slow = results.select(method="powell_cg"), results.outcomes[0]
  clear = summaries.verdict(studies.Contest("xor", [slow, cg]))
  assert clear.startswith("Winner: powell_cg") and "is significant (p < 0.001)" in clear
  twin = studies.load(stored).select(method="powell_cg")
  assert "(p = 1) is not significant" in summaries.verdict(studies.Contest("xor", [cg, twin, slow]))


def test_a_study_with_no_success_and_no_finite_loss_still_reads_and_plots(stored):
  for path in (stored / "trials").iterdir():
    arrays = dict(np.load(path))
    arrays["success"][:], arrays["reached_at"][:], arrays["status"][:] = False, 0, 5
    arrays["history"][:] = arrays["value"][:] = arrays["start_value"][:] = np.inf
    np.savez(path, **arrays)
  results = studies.replot(stored)
  assert "No winner" in str(results) and "nan" not in str(results)
  assert results.outcomes[0].minima() == []


def test_histograms_hold_every_success(stored):
  [contest] = studies.load(stored).contests
  for outcome, panel in zip(contest.finalists, plots.histograms(contest).axes, strict=True):
    density, edges, _ = panel.patches[0].get_data()
    assert density @ np.diff(np.log(edges)) == pytest.approx(outcome["success"].sum())
    assert panel.get_xscale() == "log"


class Page(html.parser.HTMLParser):
  def __init__(self, path):
    super().__init__()
    self.tags, self.links, self.text = set(), [], ""
    self.feed(path.read_text(encoding="utf-8"))

  def handle_starttag(self, tag, attributes):
    self.tags.add(tag)
    self.links += [value for name, value in attributes if name in ("src", "href")]

  def handle_data(self, data):
    self.text += data


def test_the_report_stands_alone_and_labels_stay_text(stored):
  label = r"=1+1 <script>$\oops$ ../x"
  facts = manifest.read(stored)
  for cell in facts["cells"]:
    cell["problem"], cell["method"] = label, label + cell["method"]
  manifest.write(stored, facts)
  studies.replot(stored)

  page = Page(stored / "report.html")
  assert "script" not in page.tags and f"Winner: {label}powell_cg" in page.text
  assert all(link.startswith(("data:", "#")) for link in page.links)
  images = {base64.b64decode(link.split(",")[1]) for link in page.links if "image/png" in link}
  assert len(images) == 5 and images == {p.read_bytes() for p in (stored / "figures").iterdir()}
  assert rows((stored / "summary.csv").read_text())[0]["problem"] == "'" + label


def test_tables():
  assert tables.markdown_table(["a"], [["x|<b>\ny"]]) == "| a |\n|---|\n| x\\|\\<b> y |"
  assert tables.text_table(["a", "b"], [["long", 10]]) == "a      b\nlong  10"
  assert list(map(tables.percent, [0, 1e-4, 0.9999, 1])) == ["0.0", "0.01", "99.99", "100.0"]
