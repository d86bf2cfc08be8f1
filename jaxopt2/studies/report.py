"""report.html: one page with every table and picture of a study, and nothing to fetch."""

import base64
import shlex
from collections.abc import Iterable, Iterator, Sequence
from html import escape

from matplotlib.figure import Figure

from jaxopt2.result import Status
from jaxopt2.studies import plots, storage, summaries
from jaxopt2.studies.figures import save_figure
from jaxopt2.studies.files import safe_name, write_text
from jaxopt2.studies.results import Contest, Outcome, Results
from jaxopt2.studies.tables import count

_MINIMA_SHOWN = 5
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2126; background: white;
  max-width: 66rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 3rem; border-bottom: 1px solid #c9d0d6 }
h3 { margin: 2rem 0 0.25rem }
.note, figcaption { color: #525c66; font-size: 0.9rem }
.verdict { background: #eaf4ec; border-left: 4px solid #2e7d44; padding: 0.6rem 1rem }
.scroll { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-size: 0.9rem; overflow-wrap: normal;
  font-variant-numeric: tabular-nums }
th, td { padding: 0.3rem 0.6rem; border-bottom: 1px solid #e3e7ea; text-align: right;
  vertical-align: top }
td { white-space: nowrap }
th:first-child, td:first-child, .prose th, .prose td { text-align: left }
.prose td + td { white-space: normal }
.winner { font-weight: 600; background: #eaf4ec }
figure { margin: 2rem 0 }
img { max-width: 100%; height: auto }
"""


def write_report(results: Results) -> None:
  """Writes the figures, and the page that has them all inside it."""
  title = "jaxopt2 study: " + ", ".join(dict.fromkeys(o.cell.problem for o in results.outcomes))
  page = [
    '<!doctype html><html lang="en"><head><meta charset="utf-8">',
    '<meta name="viewport" content="width=device-width, initial-scale=1">',
    f'<link rel="icon" href="data:,"><title>{escape(title)}</title><style>{_STYLE}</style></head>',
    f"<body><h1>{escape(title)}</h1>",
    *_Page(results).sections(),
    "</body></html>\n",
  ]
  write_text(results.folder / storage.REPORT, "\n".join(page))


class _Page:
  def __init__(self, results: Results):
    self.results = results
    self.names: set[str] = set()

  def sections(self) -> Iterator[str]:
    contests = self.results.contests
    if len(contests) > 1:
      yield "<ul>"
      for i, contest in enumerate(contests):
        link = f'<a href="#contest-{i}">{escape(contest.name)}</a>'
        yield f"<li>{link}. {escape(summaries.verdict(contest))}</li>"
      yield "</ul>"
    for i, contest in enumerate(contests):
      yield f'<h2 id="contest-{i}">{escape(contest.name)}</h2>'
      yield from self.contest(contest)
    yield from self.grids()
    if len(contests[0].finalists) > 1:
      yield "<h2>Profiles</h2>"
      yield self.figure(
        plots.performance_and_data_profiles(contests),
        "profiles",
        "Dolan-Moré performance profile and Moré-Wild data profile over every start of every "
        "problem. Higher is better; on the left, the height at 1 is how often a method is fastest.",
      )
    yield "<h2>How it was made</h2>"
    yield _table([], self.provenance(), kind="prose")

  def contest(self, contest: Contest) -> Iterator[str]:
    yield _paragraph(f"{summaries.conditions(contest)}.", "note")
    yield _paragraph(summaries.verdict(contest), "verdict")
    winner = None if contest.winner is None else contest.outcomes.index(contest.winner)
    yield _table(summaries.HEADER, map(summaries.row, contest.outcomes), winner=winner)
    yield _paragraph(summaries.LEGEND, "note")
    if len(contest.finalists) < len(contest.outcomes):
      yield _paragraph(
        "From here on each method has its best setting. Those were picked on these same trials, "
        "which flatters them: confirm them with another seed.",
        "note",
      )
    pictures = [
      (plots.histograms, "histograms", "Each histogram is scaled to its own height."),
      (plots.ecdfs, "ecdf", "Failed trials count too, so each curve ends at its success rate."),
    ]
    if curves := min(self.results.manifest["curves"], self.results.manifest["trials"]):
      text = f"The first {curves:,} trials. One that has ended keeps its last value."
      pictures.append((plots.loss_curves, "loss-curves", text))
    for draw, kind, text in pictures:
      yield self.figure(draw(contest), f"{safe_name(contest.name)}-{kind}", text)
    yield from _paired_tests(contest)
    yield from _endings(contest.finalists)

  def grids(self) -> Iterator[str]:
    groups: dict[tuple[str, str], list[Outcome]] = {}
    for outcome in self.results.outcomes:
      groups.setdefault((outcome.cell.problem, outcome.cell.method), []).append(outcome)
    swept = {key: group for key, group in groups.items() if len(group) > 1}
    if swept:
      yield "<h2>Grids</h2>"
    for (problem, method), group in swept.items():
      name = f"{safe_name(problem)}-{safe_name(method)}-grid"
      yield self.figure(plots.heat_maps(group), name, f"Every setting of {method} on {problem}.")

  def figure(self, figure: Figure, name: str, text: str) -> str:
    while name.lower() in self.names:
      name += "_"
    self.names.add(name.lower())
    image = save_figure(figure, self.results.folder / storage.FIGURES / f"{name}.png")
    source = f"data:image/png;base64,{base64.b64encode(image).decode()}"
    caption = f"<figcaption>{escape(text)}</figcaption>"
    return f'<figure><img alt="{escape(name)}" src="{source}">{caption}</figure>'

  def provenance(self) -> Iterator[list[str]]:
    facts = self.results.manifest
    yield ["Seed and precision", f"{facts['seed']}, {facts['dtype']}"]
    for i, run in enumerate([*facts["earlier_runs"], facts]):
      device, versions = run["device"], run["versions"].items()
      label = "Continued by" if i else "Run by"
      yield [
        label,
        shlex.join(["jaxopt2", *run["flags"]]) if run["flags"] is not None else "Python",
      ]
      yield ["Engine", ", ".join(filter(None, dict.fromkeys(run["engines_used"])))]
      yield ["Devices", f"{device['count']} × {device['kind']} ({device['machine']})"]
      yield ["Versions", ", ".join(f"{name} {number}" for name, number in versions if number)]


def _paired_tests(contest: Contest) -> Iterator[str]:
  winner, tests = contest.winner, contest.against_winner
  others = [(other, tests[other]) for other in contest.finalists if other in tests]
  if winner is None or not others:
    return
  p = summaries.p_value
  yield f"<h3>Against {escape(winner.cell.method_name)}, start by start</h3>"
  yield _table(
    [
      "method",
      "ERT, times the winner's",
      "solves alone v fails alone",
      "is faster v is slower",
    ],
    (
      [
        other.cell.method_name,
        f"{other.ert.value / winner.ert.value:,.2f} ({p(test.p_ert)})",
        f"{test.only_second:,} v {test.only_first:,} ({p(test.p_success)})",
        f"{test.second_faster:,} v {test.first_faster:,} ({p(test.p_faster)})",
      ]
      for other, test in others
    ),
  )


def _endings(outcomes: Sequence[Outcome]) -> Iterator[str]:
  seen = [status for status in Status if any(outcome.statuses[status] for outcome in outcomes)]
  words = {status: status.name.lower().replace("_", " ") for status in seen}
  yield "<h3>How the trials ended</h3>"
  yield _table(
    ["method", *words.values(), "lowest loss", "in trial"],
    (
      [o.cell.method_name, *(count(o.statuses[status]) for status in seen)]
      + [f"{float(o['best_value']):.6g}", str(o["best_trial"])]
      for o in outcomes
    ),
  )
  advice = (f"<b>{words[s].capitalize()}.</b> {escape(s.advice)}" for s in seen)
  yield f'<p class="note">{"<br>".join(advice)}</p>'

  rows = []
  for outcome in outcomes:
    if minima := outcome.minima():
      common = sorted(sorted(minima, key=lambda minimum: -minimum.trials)[:_MINIMA_SHOWN])
      digits = 8 if outcome.cell.target is None else 3
      listed = "; ".join(f"{m.value:.{digits}g} ({m.trials:,})" for m in common)
      rows.append([outcome.cell.method_name, count(len(minima)), listed])
  if rows:
    yield "<h3>Minima found</h3>"
    yield _paragraph("The distinct losses at which trials converged or stalled.", "note")
    yield _table(["method", "distinct", "the most common (trials)"], rows, kind="prose")


def _paragraph(text: str, kind: str) -> str:
  return f'<p class="{kind}">{escape(text)}</p>'


def _table(
  header: Sequence[str], rows: Iterable[Sequence[str]], kind: str = "", winner: int | None = None
) -> str:
  cells = lambda tag, row: "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
  lines = [f"<tr>{cells('th', header)}</tr>"] if header else []
  for i, row in enumerate(rows):
    lines.append(f'<tr class="{"winner" * (i == winner)}">{cells("td", row)}</tr>')
  return f'<div class="scroll"><table class="{kind}">{"".join(lines)}</table></div>'
