import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxopt2 as jo
from jaxopt2 import studies
from jaxopt2.studies import batches


def start(problem, seed, trial):
  return problem.init(jax.random.fold_in(jax.random.key(seed), trial))


def test_methods_share_the_program_that_draws_a_problems_starts():
  programs = studies.plan(studies.Study(["xor", "tan"], ["backprop", "bfgs"])).programs
  assert len(programs) == 4 and len({program.draw for program in programs}) == 2


def test_a_grid_compiles_once_and_gives_what_minimise_does(monkeypatch):
  compilations = []
  original = batches.Runner.compile_trial
  counted = lambda runner: compilations.append(runner) or original(runner)
  monkeypatch.setattr(batches.Runner, "compile_trial", counted)
  grid = {"learning_rate": [0.05, 0.1], "momentum": [0.8, 0.9], "init_range": [0.5, 1.0]}
  study = studies.Study("xor", "backprop", grid, 50, seed=3, max_evaluations=400, milestones=[0.3])
  progress = []
  results = studies.run(study, progress=lambda *report: progress.append(report))
  assert len(compilations) == 1 and len(results.outcomes) == 8 and len(results.contests) == 2
  assert progress[0][:2] == (0, 400) and progress[-1][:2] == (400, 400)

  outcome = results.select(learning_rate=0.1, momentum=0.9, init_range=0.5)
  problem = jo.problems.xor(init_range=0.5)

  def trial(i):
    options = {"history": outcome.cell.checkpoints, "milestones": [0.3], "max_evaluations": 400}
    params = start(problem, 3, i)
    return jo.minimise(problem.loss, params, method=jo.backprop(), target=0.05, **options)

  expected = jax.jit(jax.vmap(trial))(jnp.arange(50))
  assert 0 < expected.success.sum() < 50
  for name in ("success", "status", "evaluations", "iterations", "value", "history", "reached_at"):
    np.testing.assert_allclose(outcome[name], getattr(expected, name), rtol=1e-6, err_msg=name)
  best = outcome.best(like=jax.eval_shape(problem.init, jax.random.key(0)))
  assert (best.trial, best.value) == (outcome["value"].argmin(), outcome["value"].min())
  chex.assert_trees_all_close(
    best.params, jax.tree.map(lambda x: np.asarray(x)[best.trial], expected.params)
  )
  for contest in results.contests:
    chex.assert_trees_all_equal(*[o["start_value"] for o in contest.outcomes])


def test_least_squares_and_optax_methods_find_both_minima_in_float32():
  residuals = lambda x: jnp.concatenate([x**2 - 1, 0.2 * (x - 1)])
  init = lambda key: jax.random.normal(key, (1,))
  problem = jo.Problem(lambda x: residuals(x) @ residuals(x) / 2, init, residuals=residuals)
  with jax.enable_x64(False):
    results = studies.run(
      studies.Study({"well": problem}, ["levenberg_marquardt", "adam"], trials=40)
    )
  higher = (-1 - np.sqrt(1 - 0.08)) / 2  # A root of the gradient, (x - 1)(2x^2 + 2x + 0.04).
  depth = ((higher**2 - 1) ** 2 + 0.04 * (higher - 1) ** 2) / 2
  assert results.manifest["dtype"] == "float32"
  for outcome in results.outcomes:
    minima = outcome.minima()
    np.testing.assert_allclose([minimum.value for minimum in minima], [0, depth], atol=1e-6)
    assert sum(minimum.trials for minimum in minima) == 40
  assert "Winner: levenberg_marquardt" in str(results) and "is significant" in str(results)


def test_a_setting_that_cannot_be_traced_compiles_for_each_value():
  def bowl(centre=0.0):
    middle = np.full(2, centre)
    return jo.Problem(lambda x: jnp.sum((x - middle) ** 2), lambda key: jnp.ones(2))

  plan = studies.plan(studies.Study({"bowl": bowl}, "backprop", {"centre": [0.5, 2.0]}))
  assert [program.cells for program in plan.programs] == [[0], [1]]
  assert plan.cells[0].program != plan.cells[1].program


@pytest.mark.parametrize("size", [1_000, 1_000_000])
def test_a_large_problem_gets_small_calls(size):
  problem = jo.Problem(lambda x: x @ x, lambda key: jax.random.normal(key, (size,)))
  plan = studies.plan(studies.Study({"large": problem}, "backprop"))
  assert 1 <= batches.Runner(plan, plan.programs[0]).slots <= 2**22 // size
