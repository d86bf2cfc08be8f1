"""Turns a study into traced trials. Cells that differ only in floats share one, which takes those
floats as per-trial inputs, so that a grid compiles once.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

import jaxopt2
from jaxopt2.arguments import check_goal, float_params
from jaxopt2.problems import Problem
from jaxopt2.studies import inspection
from jaxopt2.studies.cell import Cell
from jaxopt2.studies.study import Recipe, Study, make_method, make_problem, make_stopping, recipes

_CURVE_POINTS = 32


class Program(NamedTuple):
  """A traced trial, and the cells that it runs.

  Attributes:
    draw: From the trial's index and the problem's part of a row of `swept` to the start and its
      value. Random numbers are slow to compile, so a problem's programs share this.
    trial: From what `draw` gives, a budget and a row of `swept` to a dict of the results.
    cells: The cells' places in the study.
    swept: A row of floats for each of those cells.
    problem_columns: Those columns of `swept` that are the problem's settings.
    work: The rough cost of one evaluation.
  """

  draw: Any
  trial: Any
  cells: list[int]
  swept: np.ndarray
  problem_columns: list[int]
  work: int


class Plan(NamedTuple):
  study: Study
  cells: list[Cell]
  programs: list[Program]


class _Variant(NamedTuple):
  """A problem at one setting."""

  recipe: Recipe
  problem: Problem
  start: Any  # Shapes only.
  work: int
  draws: dict[tuple[str, ...], Any]  # By the names of the traced settings.


class _Member(NamedTuple):
  place: int
  variant: _Variant
  method: Recipe

  @property
  def floats(self) -> dict[str, float]:
    settings = self.variant.recipe.settings | self.method.settings
    return {name: value for name, value in settings.items() if isinstance(value, float)}


def plan(study: Study) -> Plan:
  """Checks and traces everything, so that a mistake shows before the first trial runs."""
  problems, methods = recipes(study)
  for method in methods:
    make_method(method)  # Their checks cannot see a traced setting.
    make_stopping(method)
  variants = [_variant(study, recipe) for recipe in problems]
  members = [_Member(i, *pair) for i, pair in enumerate(itertools.product(variants, methods))]
  cells = [_cell(study, member) for member in members]
  groups: dict[str, list[_Member]] = {}
  for member, cell in zip(members, cells, strict=True):
    fixed = {name: value for name, value in cell.settings.items() if name not in member.floats}
    key = repr((cell.problem, cell.method, fixed, cell.max_evaluations))
    groups.setdefault(key, []).append(member)

  programs = []
  for group in groups.values():
    for program, digest in _programs(study, group, cells[group[0].place]):
      programs.append(program)
      for place in program.cells:
        cells[place] = dataclasses.replace(cells[place], program=digest)
  return Plan(study, cells, programs)


def _target(study: Study, problem: Problem) -> Any:
  return problem.target if study.target is None else study.target


def _variant(study: Study, recipe: Recipe) -> _Variant:
  problem = make_problem(recipe)
  target = _target(study, problem)
  check_goal(target, problem.max_evaluations)
  if target is not None and any(milestone < target for milestone in study.milestones):
    raise ValueError(
      f"Trials on {recipe.label} stop at the target, {target:g}, so they cannot reach the "
      f"milestone {min(study.milestones):g}. Lower the target."
    )
  start = jax.eval_shape(lambda: float_params(problem.init(jax.random.key(0))))
  return _Variant(
    recipe, problem, start, inspection.work(jax.make_jaxpr(problem.loss)(start).jaxpr), {}
  )


def _cell(study: Study, member: _Member) -> Cell:
  (recipe, problem, start, *_), method = member.variant, member.method
  own_budgets = method.source.max_evaluations or {}
  budget = own_budgets.get(recipe.label, study.max_evaluations or problem.max_evaluations)
  target = _target(study, problem)
  check_goal(target, budget)
  checkpoints = np.unique(np.geomspace(1, int(budget), _CURVE_POINTS).round().astype(int))
  leaves = jax.tree.leaves_with_path(start)
  return Cell(
    problem=recipe.label,
    problem_settings=recipe.settings,
    method=method.label,
    method_settings=method.settings,
    target=None if target is None else float(target),
    max_evaluations=int(budget),
    checkpoints=checkpoints.tolist() if study.curves else [],
    dtype=str(leaves[0][1].dtype),
    parameters={f"params{jax.tree_util.keystr(path)}": list(x.shape) for path, x in leaves},
  )


def _programs(study: Study, group: list[_Member], cell: Cell) -> Iterator[tuple[Program, str]]:
  first = group[0]
  names = [name for name in first.floats if len({member.floats[name] for member in group}) > 1]
  swept = np.array([[member.floats[name] for name in names] for member in group], cell.dtype)
  columns = [i for i, name in enumerate(names) if name in first.variant.recipe.settings]
  own = tuple(names[i] for i in columns)
  draw = first.variant.draws.setdefault(own, jax.jit(_draw(study, first.variant, own, cell.dtype)))
  trial = jax.jit(_trial(study, first, names, cell))
  whole = lambda index, budget, own, row: trial(draw(index, own), budget, row)
  try:
    traced = jax.make_jaxpr(whole)(np.int32(0), np.int32(1), swept[0, columns], swept[0])
  except jax.errors.JAXTypeError:
    if not names:
      raise
    # The user's function hands a setting to NumPy or to an `if`, so each value compiles anew.
    for member in group:
      yield from _programs(study, [member], cell)
    return
  work = first.variant.work + cell.size * min(cell.size, 50)
  places = [member.place for member in group]
  yield Program(draw, trial, places, swept, columns, work), inspection.digest(traced.jaxpr)


def _tuned(recipe: Recipe, traced: dict[str, jax.Array]) -> Recipe:
  settings = {name: traced.get(name, value) for name, value in recipe.settings.items()}
  return recipe._replace(settings=settings)


def _problem(variant: _Variant, traced: dict[str, jax.Array]) -> Problem:
  is_swept = traced.keys() & variant.recipe.settings.keys()
  return make_problem(_tuned(variant.recipe, traced)) if is_swept else variant.problem


def _draw(study: Study, variant: _Variant, names: Sequence[str], dtype: str) -> Callable[..., Any]:
  def draw(index: jax.Array, swept: jax.Array) -> tuple[Any, jax.Array]:
    problem = _problem(variant, dict(zip(names, swept, strict=True)))
    start = float_params(problem.init(jax.random.fold_in(jax.random.key(study.seed), index)))
    start = jax.lax.optimization_barrier(start)  # Or its rounding could depend on what follows.
    return start, jnp.asarray(problem.loss(start), dtype)

  return draw


def _trial(study: Study, member: _Member, names: list[str], cell: Cell) -> Callable[..., Any]:
  needs_residuals = make_method(member.method).needs_curvature
  if needs_residuals:
    _check_residuals(member)

  def trial(drawn: tuple[Any, jax.Array], budget: jax.Array, swept: jax.Array) -> dict[str, Any]:
    (start, start_value), traced = drawn, dict(zip(names, swept, strict=True))
    problem, method = _problem(member.variant, traced), _tuned(member.method, traced)
    solve: Any = jaxopt2.least_squares if needs_residuals else jaxopt2.minimise
    result = solve(
      problem.residuals if needs_residuals else problem.loss,
      start,
      method=make_method(method),
      target=_target(study, problem),
      max_evaluations=budget,
      engine=study.engine,
      stopping=make_stopping(method),
      history=cell.checkpoints or False,
      milestones=list(study.milestones) or None,
    )
    return {
      "success": result.success,
      "status": result.status.astype(jnp.int8),
      "evaluations": result.evaluations,
      "iterations": result.iterations,
      "value": result.value,
      "start_value": start_value,
      "reached_at": jnp.zeros(0, jnp.int32) if result.reached_at is None else result.reached_at,
      "history": jnp.zeros(0, cell.dtype) if result.history is None else result.history,
      "params": ravel_pytree(result.params)[0],
    }

  return trial


def _check_residuals(member: _Member) -> None:
  """Residuals that do not add up to the loss would give this method a different problem."""
  recipe, problem = member.variant[:2]
  residuals = problem.residuals
  if residuals is None:
    raise ValueError(f"{member.method.label} needs residuals, and {recipe.label} has none.")

  def both() -> tuple[jax.Array, jax.Array]:
    start = float_params(problem.init(jax.random.key(0)))
    with jax.default_matmul_precision("highest"):
      return problem.loss(start), jnp.sum(ravel_pytree(residuals(start))[0] ** 2) / 2

  loss, halved = map(float, jax.jit(both)())
  if not np.isclose(loss, halved, rtol=1e-3, atol=0, equal_nan=True):
    raise ValueError(
      f"The loss of {recipe.label} must be half the sum of its squared residuals, but at one "
      f"start they are {loss:g} and {halved:g}."
    )
