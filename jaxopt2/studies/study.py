"""What a study is: problems x methods x a grid of settings x trials."""

import dataclasses
import inspect
import itertools
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxopt2 import engines
from jaxopt2.arguments import MAX_EVALUATIONS
from jaxopt2.line_searches import backtracking, brent, strong_wolfe
from jaxopt2.methods.base import Method, check_range
from jaxopt2.problems import Problem
from jaxopt2.stopping import Stopping
from jaxopt2.studies import catalogue

Settings = dict[str, Any]
MAX_TRIALS = 2**31 - 1
_STOPPING = [field.name for field in dataclasses.fields(Stopping)]  # Settings of every method.

# Each line search, and its argument that the setting `tolerance` stands for.
_LINE_SEARCHES: dict[str, tuple[Callable[..., Any], str]] = {
  "brent": (brent, "tolerance"),
  "strong_wolfe": (strong_wolfe, "curvature"),
  "backtracking": (backtracking, "decrease"),
}


class Contender(NamedTuple):
  """A method that runs under rules of its own.

  Attributes:
    method: A `Method`, or a function that makes one.
    stopping: Its stopping rules.
    max_evaluations: Its budget on each problem named here.
  """

  method: Any
  stopping: Stopping | None = None
  max_evaluations: Mapping[str, int] | None = None


@dataclasses.dataclass(frozen=True)
class Study:
  """Every method, at every combination of its settings, from the same starts on every problem.

  Attributes:
    problems: Names, or a dict from labels to `Problem`s or functions that make them.
    methods: Names, or a dict from labels to `Method`s, functions that make them or `Contender`s.
    grid: The values to try for arguments of those functions. "momentum" goes to every function
      that takes it, "backprop.momentum" to that one alone. Every method also takes the fields of
      `Stopping`.
    trials: Starts for each combination.
    seed: Trial i starts at `problem.init(jax.random.fold_in(jax.random.key(seed), i))`.
    target: Replaces the problems' own.
    max_evaluations: Replaces the problems' own.
    milestones: Easier targets, for which the evaluations taken are recorded too.
    curves: How many trials, from the first, keep their loss curve.
    engine: As for `minimise`.
  """

  problems: Sequence[str] | Mapping[str, Any] = ("xor",)
  methods: Sequence[str] | Mapping[str, Any] = catalogue.PAPER_METHODS
  grid: Mapping[str, Any] = dataclasses.field(default_factory=dict)
  trials: int = 10_000
  seed: int = 0
  target: float | None = None
  max_evaluations: int | None = None
  milestones: Sequence[float] = ()
  curves: int = 1_000
  engine: str = "auto"

  def __post_init__(self) -> None:
    _check_whole("trials", self.trials, 1, MAX_TRIALS)
    _check_whole("seed", self.seed, 0, 2**32 - 1)
    _check_whole("curves", self.curves, 0, MAX_TRIALS)
    if self.max_evaluations is not None:
      _check_whole("max_evaluations", self.max_evaluations, 1, MAX_EVALUATIONS)
    check_range("target", self.target, -np.inf)
    for milestone in self.milestones:
      check_range("A milestone", milestone, -np.inf)
    engines.check_name(self.engine)


class Recipe(NamedTuple):
  """A problem or a method, with one value for each setting of the grid that it takes."""

  label: str
  source: Any
  settings: Settings


def recipes(study: Study) -> tuple[list[Recipe], list[Recipe]]:
  """The study's problems and its methods, once for each combination of their settings."""
  problems = _labelled(study.problems, "problem", catalogue.find_problem)
  methods = _labelled(study.methods, "method", catalogue.find_method)
  methods = {k: v if isinstance(v, Contender) else Contender(v) for k, v in methods.items()}
  by_problem = {label: _arguments(source) for label, source in problems.items()}
  by_method = {label: _method_settings(contender.method) for label, contender in methods.items()}
  grid = {name: _values(name, values) for name, values in study.grid.items()}
  for name in grid:
    _check_setting(name, by_problem, by_method)
  return list(_expand(problems, by_problem, grid)), list(_expand(methods, by_method, grid))


def make_problem(recipe: Recipe) -> Problem:
  return _make(recipe.label, recipe.source, recipe.settings, Problem)


def make_method(recipe: Recipe) -> Method:
  source = recipe.source.method
  settings = {name: value for name, value in recipe.settings.items() if name in _arguments(source)}
  tolerance = None if "tolerance" in settings else recipe.settings.get("tolerance")
  if tolerance is not None:
    settings.setdefault("line_search", "brent")
  if (name := settings.get("line_search")) is not None:
    if name not in _LINE_SEARCHES:
      raise ValueError(f"Unknown line_search {name!r}. Choose from {', '.join(_LINE_SEARCHES)}.")
    make, argument = _LINE_SEARCHES[name]
    settings["line_search"] = make() if tolerance is None else make(**{argument: tolerance})
  return _make(recipe.label, source, settings, Method)


def make_stopping(recipe: Recipe) -> Stopping:
  names = recipe.settings.keys() & set(_STOPPING) - set(_arguments(recipe.source.method))
  changes = {name: recipe.settings[name] for name in names}
  stopping = dataclasses.replace(recipe.source.stopping or Stopping(), **changes)
  stopping.check()
  return stopping


def _make(label: str, source: Any, settings: Settings, kind: type) -> Any:
  made = source(**settings) if callable(source) else source
  if not isinstance(made, kind):
    raise TypeError(
      f"{label} must be a jaxopt2.{kind.__name__}, or a function that returns one; got a "
      f"{type(made).__name__}."
    )
  return made


def _labelled(entries: Any, noun: str, find: Callable[[str], tuple[str, Any]]) -> dict[str, Any]:
  if isinstance(entries, Mapping):
    pairs = [(str(k), find(v)[1] if isinstance(v, str) else v) for k, v in entries.items()]
  else:
    names = [entries] if isinstance(entries, str) else entries
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
      raise TypeError(f'{noun}s must be a list of names, or a dict such as {{"mine": {noun}}}.')
    pairs = [find(name) for name in dict.fromkeys(names)]
  if not pairs:
    raise ValueError(f"A study needs at least one {noun}.")
  labels = [label for label, _ in pairs]
  if repeated := [label for label in labels if labels.count(label) > 1]:
    raise ValueError(f"Two {noun}s are named {repeated[0]!r}. Rename or drop one.")
  return dict(pairs)


def _arguments(source: Any) -> list[str]:
  parameters = inspect.signature(source).parameters.values() if callable(source) else ()
  return [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]


def _method_settings(source: Any) -> list[str]:
  own = _arguments(source)
  return list(dict.fromkeys(own + ["tolerance"] * ("line_search" in own) + _STOPPING))


def _values(name: str, values: Any) -> list[Any]:
  """Distinct plain values. Among floats a whole number is a float too, so all sweep as one."""
  values = [values] if np.isscalar(values) or values is None else list(values)
  values = [value.item() if hasattr(value, "item") else value for value in values]
  if not values or not all(isinstance(v, int | float | str | None) and v == v for v in values):
    raise ValueError(f"{name} needs one or more numbers, strings or None; got {values}.")
  if any(isinstance(value, float) for value in values):
    values = [float(value) if type(value) is int else value for value in values]
  return list(dict.fromkeys(values))


def _check_setting(name: str, *sides: Mapping[str, list[str]]) -> None:
  scope, _, key = name.rpartition(".")
  labels = [label for side in sides for label in side]
  if scope and scope not in labels:
    raise ValueError(f"{name} names nothing in this study. Choose from {', '.join(labels)}.")
  offers = [{k for label in side if scope in ("", label) for k in side[label]} for side in sides]
  if all(key in offer for offer in offers):
    raise ValueError(f"Both a problem and a method take {key}. Say which: LABEL.{key}.")
  if not any(key in offer for offer in offers):
    choices = ", ".join(sorted(set().union(*offers)))
    hint = f"Choose from {choices}." if choices else f"{scope} takes none."
    raise ValueError(f"No problem or method here takes the setting {name!r}. {hint}")


def _expand(
  sources: Mapping[str, Any], takes: Mapping[str, list[str]], grid: Mapping[str, list[Any]]
) -> Iterator[Recipe]:
  for label, source in sources.items():
    offered = {key: grid.get(f"{label}.{key}", grid.get(key)) for key in takes[label]}
    axes = {key: values for key, values in offered.items() if values is not None}
    for values in itertools.product(*axes.values()):
      yield Recipe(label, source, dict(zip(axes, values, strict=True)))


def _check_whole(name: str, value: Any, low: int, high: int) -> None:
  if not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
    raise ValueError(f"{name} must be a whole number from {low} to {high:,}; got {value!r}.")
