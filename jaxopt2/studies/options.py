"""The command's flags, and the study that they describe."""

import difflib
from collections.abc import Sequence
from typing import Any

from absl import flags

from jaxopt2.engines import ENGINES
from jaxopt2.problems import PROBLEMS
from jaxopt2.studies import catalogue
from jaxopt2.studies.study import Study

# Settings with a flag of their own. Any other goes through --grid.
_SETTINGS = {
  "learning_rate": (float, "Learning rates to try."),
  "momentum": (float, "Momenta to try."),
  "init_range": (float, "Ranges of the initial weights to try."),
  "tolerance": (float, "Line-search tolerances to try; the search is Brent's unless one is named."),
  "hidden": (int, "Numbers of hidden units to try."),
}
_WORDS = {"none": None, "true": True, "false": False}


def define() -> flags.FlagValues:
  """A fresh set of flags, so that none clashes with those of a program that imports this."""
  values, default = flags.FlagValues(), Study()
  own: Any = {"flag_values": values, "module_name": "jaxopt2"}
  yours = "or your own, as FILE.py, FILE.py:NAME, MODULE or MODULE:NAME."
  flags.DEFINE_list("problem", "xor", f"{', '.join(PROBLEMS)}; {yours}", **own)
  methods = f"{', '.join(catalogue.methods())}; all; {yours}"
  flags.DEFINE_list("method", list(default.methods), methods, **own)
  flags.DEFINE_string("trials", str(default.trials), "Starts for each method and setting.", **own)
  flags.DEFINE_integer("seed", default.seed, "Decides the starts.", **own)
  flags.DEFINE_string(
    "out", None, "The study's folder. By default, one of its own in jaxopt2-results.", **own
  )
  for name, (_, text) in _SETTINGS.items():
    flags.DEFINE_list(name, None, text, **own)
  flags.DEFINE_multi_string(
    "grid", [], "Values of any setting: NAME=V1,V2, or METHOD.NAME=V1,V2 for one method.", **own
  )
  flags.DEFINE_float("target", None, "The loss that is success; by default the problem's.", **own)
  flags.DEFINE_string("max_evaluations", None, "The budget; by default the problem's.", **own)
  flags.DEFINE_list("milestones", [], "Easier targets, each with an ECDF of its own.", **own)
  flags.DEFINE_integer("curves", default.curves, "Trials that keep their loss curve.", **own)
  flags.DEFINE_enum("dtype", "float64", ["float32", "float64"], "The precision.", **own)
  flags.DEFINE_string("engine", default.engine, f"One of {', '.join(ENGINES)}.", **own)
  flags.DEFINE_bool("report", True, "Write the figures and report.html.", **own)
  flags.DEFINE_bool("replot", False, "Report on the study stored in --out; run nothing.", **own)
  flags.DEFINE_string("coordinator", None, "For several hosts: process 0's HOST:PORT.", **own)
  flags.DEFINE_integer("processes", None, "For several hosts: how many.", lower_bound=1, **own)
  flags.DEFINE_integer("process_id", None, "For several hosts: this one.", lower_bound=0, **own)
  flags.DEFINE_bool("traceback", False, "Show an error's whole traceback.", **own)
  flags.DEFINE_bool("help", False, "Show this.", short_name="h", **own)
  return values


def parse(values: flags.FlagValues, arguments: Sequence[str]) -> None:
  try:
    left_over = values(["jaxopt2", *arguments])[1:]
  except flags.UnrecognizedFlagError as error:
    names = [name for name in values if len(name) > 1] + ["flagfile"]
    guess = "".join(
      f" Did you mean --{n}?" for n in difflib.get_close_matches(error.flagname, names, 1)
    )
    choices = ", ".join(f"--{name}" for name in names)
    raise ValueError(f"Unknown flag --{error.flagname}.{guess} Choose from {choices}.") from error
  except flags.Error as error:
    raise ValueError(str(error)) from error
  if left_over:
    raise ValueError(
      f"Unexpected argument {left_over[0]!r}. Flags look like --problem=xor,tan; see --help."
    )
  if values.out == "":
    raise ValueError("--out is empty. Name a folder, or leave the flag out.")


def study(values: flags.FlagValues) -> Study:
  axes = [
    (name, [_number(name, text, kind) for text in getattr(values, name)])
    for name, (kind, _) in _SETTINGS.items()
    if getattr(values, name) is not None
  ]
  for entry in values.grid:
    name, _, texts = entry.partition("=")
    if not texts.strip():
      raise ValueError(f"--grid takes NAME=V1,V2; got {entry!r}.")
    axes.append((name.strip(), [_setting(text.strip()) for text in texts.split(",")]))
  if len(dict(axes)) < len(axes):
    raise ValueError("A setting is given twice. Put all its values in one list: NAME=V1,V2.")
  budget = values.max_evaluations
  everything = lambda name: catalogue.methods() if name == "all" else [name]
  return Study(
    problems=[name for name in values.problem if name],
    methods=[method for name in values.method if name for method in everything(name)],
    grid=dict(axes),
    trials=_number("trials", values.trials, int),
    seed=values.seed,
    target=values.target,
    max_evaluations=None if budget is None else _number("max_evaluations", budget, int),
    milestones=[_number("milestones", text, float) for text in values.milestones],
    curves=values.curves,
    engine=values.engine,
  )


def _number(flag: str, text: str, kind: type) -> Any:
  """Takes 1e6 and 1_000_000 as whole numbers."""
  value = _setting(text)
  if type(value) not in (int, float) or (kind is int and not float(value).is_integer()):
    raise ValueError(f"--{flag} takes {'whole ' * (kind is int)}numbers; got {text!r}.")
  return kind(value)


def _setting(text: str) -> Any:
  for kind in (int, float):
    try:
      return kind(text)
    except ValueError:
      pass
  return _WORDS.get(text.lower(), text)
