"""Default `least_squares` on NIST's 27 nonlinear regression problems, from both starts."""

from pathlib import Path

from absl import app, flags

import jaxopt2 as jo
from experiments import nist_data
from experiments.launching import launch
from jaxopt2.studies.tables import markdown_table

DATA = flags.DEFINE_string("data", None, "The folder of NIST's .dat files.", required=True)


def main(trials: int, seed: int, out: Path) -> None:
  rows = []
  for name in nist_data.MODELS:
    try:
      data = nist_data.read(Path(DATA.value), name)
    except (OSError, ValueError, IndexError) as error:
      raise app.UsageError(f"Cannot read {name}.dat: {error}") from None
    for number, start in enumerate(data.starts, 1):
      fit = jo.least_squares(data.residuals, start)
      errors = jo.standard_errors(data.residuals, fit.params)
      digits = (
        nist_data.digits(fit.params, data.certified),
        nist_data.digits(errors, data.standard_errors),
      )
      rows.append((f"{name} {number}", bool(fit.success), int(fit.evaluations), *digits))
  header = ["Run", "Success", "Evaluations", "Digits, parameters", "Digits, standard errors"]
  print(markdown_table(header, [(*row[:3], f"{row[3]:.1f}", f"{row[4]:.1f}") for row in rows]))
  print(f"\nOf {len(rows)} runs, {sum(row[1] and row[3] >= 6 for row in rows)} match 6 digits;")
  print(f"standard errors match 3 digits in {sum(row[4] >= 3 for row in rows)}.")


if __name__ == "__main__":
  launch(main, 1, "Unused: NIST fixes the starts.")
