"""The one loop behind every method: it evaluates, counts, keeps the best point and stops."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxopt2 import engines, stopping, verdict
from jaxopt2.methods.base import Method, Point, State, like, pressed, rise
from jaxopt2.result import Result, Status
from jaxopt2.trees import jaxopt2_unread, select, when, zeros_like

# While a run goes on, its status says what the next evaluation is for.
_STEP, _START, _PROBE = 0, -1, -2
_SETTLED, _RESTART = -3, -4  # Only within a step.


class Goal(NamedTuple):
  """Everything numeric that the caller asks of a run, so all of it can differ between trials."""

  target: jax.Array | None
  max_evaluations: jax.Array
  stopping: stopping.Stopping
  bounds: tuple[jax.Array, jax.Array] | None  # Flat, like the parameters.
  checkpoints: jax.Array | None  # Increasing evaluation counts at which to record the history.
  milestones: jax.Array | None


class _Run(NamedTuple):
  """Of `state.point` and `spare`, one is the best point and the other holds the probes' model."""

  state: State
  spare: Point
  progress: stopping.Progress
  survey: verdict.Survey
  status: jax.Array
  evaluations: jax.Array
  iterations: jax.Array
  restarts: jax.Array


class _Records(NamedTuple):
  history: jax.Array | None
  recorded: jax.Array
  reached_at: jax.Array | None


def drive(
  evaluate: Callable[[jax.Array], Point],
  start: jax.Array,
  method: Method,
  goal: Goal,
  engine: str,
  report: Callable[[jax.Array, jax.Array, jax.Array], None] | None = None,
) -> Result:
  """Minimises over the flat vector `start`. `report` gets each accepted step's counts and value."""
  confine = lambda x: x if goal.bounds is None else jnp.clip(x, *goal.bounds)
  if goal.bounds is not None:  # Traced bounds could not be checked; crossed, they fail the trial.
    start = jnp.where(goal.bounds[0] <= goal.bounds[1], confine(start), jnp.nan)
  bare = lambda point: point._replace(curvature=None, bounds=None)

  def best_of(run: _Run) -> Point:
    return bare(run.state.point) if method.last_rise else run.spare

  def model_of(run: _Run) -> Point:
    return run.spare if method.last_rise else run.state.point

  def probe_at(trial: jax.Array, model: Point, run: _Run) -> _Run:
    if method.last_rise:
      return run._replace(state=run.state._replace(trial=trial), spare=model)
    return run._replace(state=run.state._replace(trial=trial, point=model))

  def examine(x: jax.Array) -> Point:
    point = evaluate(x).infinite_unless_finite()
    if goal.bounds is not None:
      held = jnp.logical_or(*pressed(x, point.grad, goal.bounds))
      point = point._replace(free=~held, bounds=goal.bounds if method.needs_curvature else None)
    return point

  def init() -> tuple[_Run, _Records]:
    point = zeros_like(jax.eval_shape(examine, start))
    state = jaxopt2_unread(zeros_like(jax.eval_shape(method.init, point)))._replace(trial=start)
    zero, unset = jnp.int32(0), [jnp.zeros_like(point.value)] * len(stopping.Progress._fields)
    progress = stopping.restarted(stopping.Progress(*unset), zero, zero)
    history = None if goal.checkpoints is None else jnp.zeros(goal.checkpoints.shape, start.dtype)
    reached_at = None if goal.milestones is None else jnp.zeros(goal.milestones.shape, jnp.int32)
    spare, survey = jaxopt2_unread((bare(point), verdict.new_survey(point.value)))
    run = _Run(state, spare, progress, survey, jnp.int32(_START), zero, zero, zero)
    return run, _Records(history, zero, reached_at)

  def accept(run: _Run, starting: jax.Array) -> _Run:
    point, iterations = bare(run.state.point), run.iterations + (~starting).astype(jnp.int32)
    if method.last_rise:
      change = method.last_rise(run.state)
    else:
      change = jnp.where(starting, 0, rise(run.spare, point))
      run = run._replace(spare=select(change <= 0, point, run.spare))
    best = best_of(run)
    progress = stopping.after_step(run.progress, best, point, change, start)
    gap = jnp.zeros_like(change) if goal.target is None else best.value - goal.target
    remaining = goal.max_evaluations - run.evaluations
    progress, hopeless = stopping.judge_window(
      progress, iterations, run.evaluations, remaining, gap, start.size, goal.stopping
    )
    stalled = hopeless & (goal.target is not None)
    if goal.stopping.decrease_tolerance is not None:
      least = like(goal.stopping.decrease_tolerance, change) * jnp.abs(point.value - change)
      stalled |= ~starting & (jnp.abs(change) < least)
    status = _first_of(
      (point.value == jnp.inf, Status.NON_FINITE),
      (False if goal.target is None else best.value <= goal.target, Status.TARGET_REACHED),
      (stopping.has_escaped(point, start) & (change < 0), Status.UNBOUNDED),
      (stopping.meets_tolerance(best, goal.stopping), Status.CONVERGED),
      (stalled, Status.STALLED),
      (hopeless, _SETTLED),  # Adam, say, jitters for ever around a minimum that it has found.
      otherwise=_STEP,
    )
    if report is not None:
      jax.debug.callback(report, iterations, run.evaluations, best.value)
    return run._replace(progress=progress, status=status, iterations=iterations)

  def review(run: _Run) -> _Run:
    """Looks at the step that the method now asks for."""
    state, progress = run.state, run.progress
    settled = stopping.has_settled(
      state.point, confine(state.trial), start, progress, run.iterations
    )
    proven = method.newton_step is not None and verdict.model_agrees(
      state.point, *method.newton_step(state), start, progress.total
    )
    status = _first_of((proven, Status.CONVERGED), (settled, _SETTLED), otherwise=_STEP)
    status = jnp.where(run.status == _STEP, status, run.status)
    if method.fallback is not None:
      untried = (status == int(Status.STALLED)) & (run.restarts == 0)
      status = _first_of((untried, _RESTART), otherwise=status)
    return run._replace(status=status)

  def settle(run: _Run) -> _Run:
    best = best_of(run)
    survey = verdict.new_survey(best.value)
    level = verdict.is_level(best.grad, best, start, run.progress.total)
    model = model_of(run)._replace(params=best.params, grad=best.grad)
    run = probe_at(verdict.first_probe(best, start, survey), model, run)
    status = _first_of((level, Status.CONVERGED), otherwise=_PROBE)
    return run._replace(survey=survey, status=status)

  def judge(run: _Run, probed: Point) -> _Run:
    best, progress = best_of(run), run.progress
    found = verdict.after_probe(run.survey, model_of(run), best, probed, start, progress.total)
    noise = verdict.rounding_rise(found.survey.stiffness, best)
    gained = progress.since_restart > 4 * stopping.negligible_gain(best, progress) + noise
    again = (run.restarts < goal.stopping.restarts) & (gained | (run.restarts == 0))
    good = found.exact | (found.near & ~again)
    retrying = found.survey.probes == run.survey.probes
    status = _first_of(
      ((good | retrying) & ~found.complete, _PROBE),
      (good, Status.CONVERGED),
      (again, _RESTART),
      otherwise=Status.STALLED,
    )
    return probe_at(found.trial, found.model, run)._replace(survey=found.survey, status=status)

  def restart(run: _Run) -> _Run:
    return run._replace(
      state=run.state._replace(trial=best_of(run).params),
      progress=stopping.restarted(run.progress, run.iterations, run.evaluations),
      status=jnp.int32(_START),
      restarts=run.restarts + 1,
    )

  def begin(run: _Run, point: Point) -> State:
    if method.fallback is None:
      return method.init(point)
    return lax.cond(run.restarts == 0, method.init, method.fallback, point)

  def step(carry: tuple[_Run, _Records]) -> tuple[_Run, _Records]:
    run, records = carry
    point = examine(confine(run.state.trial))
    starting, probing = run.status == _START, run.status == _PROBE
    run = run._replace(evaluations=run.evaluations + 1)
    update = lambda state: method.update(state, point)
    run = run._replace(state=when(run.status == _STEP, update, run.state, _disposable))
    run = when(starting, lambda r: r._replace(state=begin(r, point)), run)
    run = when((run.state.accepted | starting) & ~probing, lambda r: accept(r, starting), run)
    run = review(run)
    run = when(run.status == _SETTLED, settle, run)
    run = when(probing, lambda r: judge(r, point), run)
    run = when(run.status == _RESTART, restart, run)
    spent = (run.status <= _STEP) & (run.evaluations >= goal.max_evaluations)
    run = run._replace(status=_first_of((spent, Status.BUDGET_SPENT), otherwise=run.status))
    return run, _record(records, best_of(run).value, run.evaluations, goal)

  def done(carry: tuple[_Run, _Records]) -> jax.Array:
    run = carry[0]
    # The counter bounds the loop by itself: XLA has miscompiled flags derived from floats.
    return (run.status > _STEP) | (run.evaluations >= jnp.maximum(goal.max_evaluations, 1))

  def finish(carry: tuple[_Run, _Records]) -> Result:
    run, (history, recorded, reached_at) = carry
    best = best_of(run)
    if history is not None:
      history = jnp.where(jnp.arange(history.size, dtype=jnp.int32) < recorded, history, best.value)
    wanted = Status.CONVERGED if goal.target is None else Status.TARGET_REACHED
    counts = run.evaluations, run.iterations
    success = run.status == int(wanted)
    return Result(
      best.params, best.value, run.status, success, *counts, best.aux, history, reached_at
    )

  return engines.run(init, step, done, finish, engine)


def _disposable(state: State) -> State:
  """For a step that starts or probes: it names the next trial itself, and uses no old memory."""
  trial, memory = jaxopt2_unread((state.trial, state.memory))
  return state._replace(trial=trial, memory=memory)


def _first_of(*cases: tuple[Any, int], otherwise: Any) -> jax.Array:
  status = jnp.int32(int(otherwise) if isinstance(otherwise, int) else otherwise)
  for condition, value in reversed(cases):
    status = jnp.where(condition, jnp.int32(int(value)), status)
  return status


def _record(records: _Records, value: jax.Array, evaluations: jax.Array, goal: Goal) -> _Records:
  history, recorded, reached_at = records
  if history is not None and goal.checkpoints is not None:
    history = history.at[recorded].set(value, mode="drop")
    due = goal.checkpoints.at[recorded].get(mode="clip") == evaluations
    recorded += due.astype(jnp.int32)
  if reached_at is not None and goal.milestones is not None:
    newly = (reached_at == 0) & (value <= goal.milestones)
    reached_at = jnp.where(newly, evaluations, reached_at)
  return _Records(history, recorded, reached_at)
