"""What the quasi-Newton updates promise: Beigi's eq 12, its relatives, and Davidon's method."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxopt2 as jo
from jaxopt2.methods import quasi_newton as qn
from jaxopt2.methods.davidon import Factored, factored_directions
from jaxopt2.methods.descent import uses_plan
from jaxopt2.methods.secant import GREENSTADT, PEARSON, projected_directions, symmetric_update
from jaxopt2.methods.self_scaling import SWITCHES, oren_member
from jaxopt2.symmetric import Symmetric

N, CASES = 6, 200
family_update = lambda h, step, member: qn.family_step(Symmetric(h), step, member)[1].dense()
DEFINITE = {
  "dfp": lambda a, b, c: (1, 0),
  "bfgs": lambda a, b, c: (1, 1),
  "hoshino": qn.hoshino_member,
  "davidon": qn.davidon_member,
  "oren": oren_member(0.3, 0.6),
  **{f"switch {number}": member for number, member in SWITCHES.items()},
}
MEMBERS = DEFINITE | {"rank one": qn.rank_one_member}
UPDATES = {
  **{name: lambda h, step, m=m: family_update(h, step, m) for name, m in MEMBERS.items()},
  **{f"pearson {number}": update for number, update in PEARSON.items()},
  **{f"greenstadt {number}": update for number, update in GREENSTADT.items()},
}


def hessians(count, n, low, high, seed=0):
  axes = np.linalg.qr(np.random.default_rng(seed).normal(size=(count, n, n)))[0]
  return axes * np.geomspace(low, high, n) @ axes.mT


def step_along(direction, length, old_grad, y):
  return jo.Step(length * direction, y, old_grad + y, old_grad, direction, length, -1.0)


@pytest.fixture(scope="module")
def cases():
  """Random positive definite H, and quasi-Newton steps on unrelated quadratics."""
  rng = np.random.default_rng(1)
  h = hessians(CASES, N, 0.3, 3, seed=2) * np.exp(rng.normal(size=(CASES, 1, 1)))
  grad, length = rng.normal(size=(CASES, N)), rng.uniform(0.2, 2, CASES)
  direction = -np.einsum("kij,kj->ki", h, grad)
  y = np.einsum("kij,kj->ki", hessians(CASES, N, 0.3, 3, seed=3), length[:, None] * direction)
  return h, jax.vmap(step_along)(direction, length, grad, y)


@pytest.fixture(scope="module")
def updated(cases):
  return jax.jit(jax.vmap(lambda *case: {n: update(*case) for n, update in UPDATES.items()}))(
    *cases
  )


def products(h, step):
  quadratic = lambda matrix, v: np.einsum("ki,kij,kj->k", v, matrix, v)
  return quadratic(h, step.y), np.sum(step.s * step.y, 1), quadratic(np.linalg.inv(h), step.s)


def condition(h, new):
  values = np.linalg.eigvals(np.linalg.solve(h, new)).real
  return np.where(values.min(-1) > 0, values.max(-1) / values.min(-1), np.inf)


@pytest.mark.parametrize("name", UPDATES)
def test_secant_condition(cases, updated, name):
  step = cases[1]  # Pearson's matrices are kept transposed, and the others are symmetric.
  chex.assert_trees_all_close(jnp.einsum("ki,kij->kj", step.y, updated[name]), step.s, atol=1e-9)
  if "pearson" not in name:
    chex.assert_trees_all_close(updated[name], updated[name].mT, atol=1e-9)
  if name in DEFINITE:
    assert np.linalg.eigvalsh(updated[name]).min() > 0


def test_one_product_gives_the_direction_and_the_matrix_that_two_would(cases, updated):
  h, step = cases
  for name, member in MEMBERS.items():
    advance = jax.vmap(lambda h, step, m=member: qn.family_step(Symmetric(h), step, m))
    direction, new = jax.jit(advance)(h, step._replace(planned=step.direction))
    expected = -jnp.einsum("kij,kj->ki", updated[name], step.grad), updated[name]
    chex.assert_trees_all_close((direction, new.entries), expected, rtol=1e-7, atol=1e-9)


def test_only_an_unwrapped_rule_is_told_its_plan():
  """A wrapper that damps y, say, would otherwise get the update for the true y."""
  rule, plans = qn.family(DEFINITE["bfgs"]), []

  def wrapper(memory, step):
    plans.append(step.planned)
    return rule.update(memory, step)

  for update in wrapper, uses_plan(lambda *arguments: wrapper(*arguments)):
    method = jo.descent(rule._replace(update=update), jo.strong_wolfe())
    jax.eval_shape(lambda m=method: jo.minimise(jnp.var, jnp.arange(3.0), method=m))
  assert plans[0] is None and plans[-1].shape == (3,)


def test_eq_12_gives_the_textbook_formulas(cases, updated):
  def textbook(h, step):
    s, y, hy, outer = step.s, step.y, h @ step.y, jnp.outer
    a, b, e = y @ hy, s @ y, s - hy
    eq_3 = (1 + 2 * a / b) * outer(s, s) - outer(s, hy) - outer(hy, s) - outer(hy, hy)
    return {
      "dfp": h + outer(s, s) / b - outer(hy, hy) / a,
      "bfgs": symmetric_update(h, s, y, s),
      "hoshino": h + eq_3 / (a + b),
      "rank one": h + outer(e, e) / (e @ y),
    }

  expected = jax.jit(jax.vmap(textbook))(*cases)
  chex.assert_trees_all_close({name: updated[name] for name in expected}, expected, atol=1e-8)


def test_no_theta_is_better_conditioned_than_davidons(cases, updated):
  h, step = cases
  with_theta = lambda theta: jax.vmap(lambda *c: family_update(*c, lambda *_: (1, theta)))(h, step)
  scanned = condition(h, jax.jit(jax.vmap(with_theta))(np.linspace(-3, 4, 57)))
  assert np.all(condition(h, updated["davidon"]) <= scanned.min(0) * (1 + 1e-9))
  a, b, c = products(h, step)
  assert 0.1 < np.mean(b <= 2 * a * c / (a + c)) < 0.9  # Both cases of eq 14 were seen.


def test_switches_stay_self_scaling_and_the_first_two_are_optimally_conditioned(cases, updated):
  a, b, c = products(*cases)
  for member in (*SWITCHES.values(), DEFINITE["oren"]):
    mu = member(*map(jnp.asarray, (a, b, c)))[0]
    assert np.all((b / a <= mu * (1 + 1e-12)) & (mu <= c / b * (1 + 1e-12)))
  k = a * c / b**2
  for name in "switch 1", "switch 2":
    np.testing.assert_allclose(condition(cases[0], updated[name]), (k**0.5 + (k - 1) ** 0.5) ** 2)


@pytest.mark.parametrize("y, names", [([-1.0, 0.5], MEMBERS), ([1.0, 0], UPDATES)])
def test_h_is_kept_without_curvature_or_when_it_already_fits(y, names):
  step = step_along(jnp.array([1.0, 0]), 1.0, jnp.array([-1.0, 0]), jnp.array(y))
  for name, h in jax.jit(lambda: {n: UPDATES[n](jnp.eye(2), step) for n in names})().items():
    np.testing.assert_allclose(h, np.eye(2), atol=1e-15, err_msg=name)


def follow(rule, hessian, steps, lengths=None):
  """Steps on a quadratic from (1, ..., 1), to each line's minimum unless given `lengths`."""

  def advance(carry, length):
    grad, direction, memory = carry
    if length is None:
      length = -(grad @ direction) / (direction @ hessian @ direction)
    step = step_along(direction, length, grad, length * hessian @ direction)
    return (step.grad, *rule.update(memory, step)), step

  grad = hessian.sum(1)
  return lax.scan(advance, (grad, *rule.init(grad, 1.0)), lengths, steps)


RULES = {
  **{name: qn.quasi_newton(update, 1.0) for name, update in UPDATES.items()},
  "ilsl": qn.modified_gradient(qn.family(qn.hoshino_member, 1.0)),
  "shanno-phua": qn.family(DEFINITE["bfgs"], "curvature"),
  "projected": projected_directions(1.0),
  "factored davidon": factored_directions(True, 1.0),
  "lsfl": factored_directions(False, 1.0),
}


def inverse_hessian(memory):
  if isinstance(memory, Factored):
    return memory.j @ memory.j.T
  h = memory[0] if isinstance(memory, tuple) else memory
  return h.dense() if isinstance(h, Symmetric) else h


@pytest.mark.parametrize("name", RULES)
def test_exact_searches_end_a_quadratic_in_n_steps(name):
  hessian = hessians(1, N, 0.5, 20)[0]
  (grad, _, memory), _ = follow(RULES[name], hessian, N)
  assert (np.linalg.norm(grad) < 1e-7) == (name != "greenstadt 2")
  if not name.startswith(("switch", "oren", "greenstadt 2")):  # Scaling spoils what was learnt.
    np.testing.assert_allclose(inverse_hessian(memory), np.linalg.inv(hessian), atol=1e-6)


def test_only_davidons_w_learns_the_hessian_from_inexact_steps():  # eq 11
  hessian, lengths = hessians(1, N, 0.5, 2)[0], np.linspace(0.3, 0.9, N)
  davidon, lsfl, unprojected = (
    inverse_hessian(follow(RULES[name], hessian, N, lengths)[0][2])
    for name in ("factored davidon", "lsfl", "davidon")
  )
  np.testing.assert_allclose(davidon, np.linalg.inv(hessian), atol=1e-9)
  assert np.abs(lsfl - np.linalg.inv(hessian)).max() > 1e-3
  np.testing.assert_allclose(lsfl, unprojected, atol=1e-10)  # LSFL is eqs 12-14, factored.


def test_hoshinos_direction_is_conjugate_after_a_poor_search():
  hessian = hessians(1, N, 0.5, 20)[0]
  (grad, direction, _), steps = follow(RULES["ilsl"], hessian, 1, np.array([0.05]))
  assert abs(steps.s[0] @ grad) > 0.1 and grad @ direction < 0
  assert abs(direction @ steps.y[0]) < 1e-12


@pytest.mark.parametrize("name", ["curvature", "first_step"])
def test_shanno_phua_scales_h_once(name):
  hessian, lengths = hessians(1, N, 0.5, 20)[0], np.array([0.05, 0.7, 0.4])
  (_, _, (h, _)), steps = follow(qn.family(qn.davidon_member, name), hessian, 3, lengths)
  first, *later = (jax.tree.map(lambda leaf, i=i: leaf[i], steps) for i in range(3))
  factor = 0.05 if name == "first_step" else first.s @ first.y / (first.y @ first.y)
  expected = factor * np.eye(N)
  for step in first._replace(length=first.length / factor), *later:
    expected = jax.jit(UPDATES["davidon"])(expected, step)
  np.testing.assert_allclose(h.dense(), expected, atol=1e-12)


def run_by_hand(method, loss, start, evaluations):
  evaluate = lambda x: jo.Point(x, *jax.value_and_grad(loss)(x))
  advance = lambda state, _: (method.update(state, evaluate(state.trial)),) * 2
  first = method.init(evaluate(start))._replace(accepted=jnp.bool_(True))
  first = first._replace(memory=jax.tree.map(jnp.asarray, first.memory))
  return jax.device_get(lax.scan(advance, first, length=evaluations - 1)[1])


@pytest.mark.parametrize(
  "make, second_h, evaluations",
  [(jo.davidon, (0.938761, 0.630273, 0.332969), 6), (jo.lsfl, (0.997007, 0.691320, 0.339130), 9)],
)
def test_worked_example(make, second_h, evaluations):
  """The figures come from an independent implementation in NumPy."""
  loss = lambda x: x @ (np.array([0.5, 1.5, 3]) * x) / 2
  states = run_by_hand(make(initial_scale=1.0), loss, jnp.ones(3), evaluations)
  assert states.accepted.tolist() == [False] + [True] * (evaluations - 2)
  np.testing.assert_allclose(states.point.params[1] - 1, [-0.25, -0.75, -1.5])
  diagonals = np.sum(states.memory.rule.j**2, axis=2)
  np.testing.assert_allclose(diagonals[1:3], [(0.998876, 0.989888, 0.352809), second_h], atol=1e-6)
  assert states.point.value[-1] < 1e-28 and states.point.value[-2] > 1e-12


def test_a_lower_bound_shortens_a_step_that_promises_too_much():
  method = jo.lsfl(initial_scale=100.0, lower_bound=5.0)
  state = method.init(jo.Point(jnp.array([3.0]), jnp.float64(5 + 9), jnp.array([6.0])))
  chex.assert_trees_all_close(state.trial, jnp.array([3 - 4 * 9 / 6]))


def test_davidon_ends_a_quadratic_without_a_line_search():
  def trial(hessian, start, centre):
    loss = lambda x: (x - centre) @ hessian @ (x - centre) / 2
    return jo.minimise(loss, start, method=jo.davidon(), target=1e-14)

  solve, x = jax.jit(jax.vmap(trial)), np.random.default_rng(0).normal(size=(50, 10))
  for start, centre in (x, 0 * x), (0 * x, x), (x, x[::-1]), (0 * x, 5 * x):
    results = solve(hessians(50, 10, 0.1, 10), start, centre)
    assert results.success.all() and np.median(results.evaluations) <= 17


VARIANTS = {
  "pearson 3": jo.pearson(variant=3),
  "greenstadt 2": jo.greenstadt(variant=2),
  "switch 2": jo.ssvm(switch=2),
  "oren": jo.ssvm(phi=0.5, theta=0.25),
  "plain hoshino": jo.hoshino(modified=False),
  "shanno-phua": jo.bfgs(initial_scale="curvature"),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variants_solve_rosenbrock_at_any_scale_in_float32(name):
  loss = lambda x, scale: scale * (100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2)
  start = np.float32([-1.2, 1])
  trial = lambda scale: jo.minimise(loss, start, args=(scale,), method=VARIANTS[name])
  results = jax.jit(jax.vmap(trial))(np.float32([1e-12, 1, 1e12]))
  assert results.success.all()
  np.testing.assert_allclose(results.params, 1, atol=2e-3)


@pytest.mark.parametrize("make", [jo.davidon, jo.lsfl, jo.hoshino, jo.ssvm, jo.projected_newton])
def test_many_active_bounds(make):
  def trial(hessian, centre):
    loss = lambda x: (x - centre) @ hessian @ (x - centre) / 2
    result = jo.minimise(loss, jnp.zeros(N), method=make(), bounds=(-1, 1))
    x = result.params
    return result.success, jnp.clip(x - hessian @ (x - centre), -1, 1) - x

  centres = 2 * np.random.default_rng(0).normal(size=(100, N))
  success, residual = jax.jit(jax.vmap(trial))(hessians(100, N, 0.1, 10), centres)
  assert success.all()
  np.testing.assert_allclose(residual, 0, atol=1e-6)


@pytest.mark.parametrize(
  "make, settings, message",
  [
    (jo.ssvm, {"switch": 5}, "switch must be"),
    (jo.ssvm, {"switch": 1, "phi": 0.5}, "either switch"),
    (jo.ssvm, {"theta": 2}, "theta must be"),
    (jo.pearson, {"variant": 1}, "2 or 3"),
    (jo.greenstadt, {"variant": 3}, "1 or 2"),
    (jo.bfgs, {"initial_scale": "auto"}, "curvature"),
    (jo.projected_newton, {"initial_scale": "curvature"}, "must be a number"),
    (jo.lsfl, {"initial_scale": 0}, "initial_scale"),
    (jo.davidon, {"lower_bound": np.nan}, "lower_bound"),
    (jo.lsfl, {"lower_bound": 0, "max_step": -1}, "max_step"),
  ],
)
def test_bad_settings_are_named(make, settings, message):
  with pytest.raises(ValueError, match=message):
    make(**settings)
