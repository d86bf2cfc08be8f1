"""Conjugate gradients away from the ideal case: van der Smagt's section 4.2.3."""

import jax
import numpy as np

import jaxopt2 as jo
from jaxopt2.approximation import trajectory
from jaxopt2.methods.conjugate import BEALE_POWELL


def test_fletcher_reeves_keeps_a_bad_angle_in_a_bowl_and_polak_ribiere_does_not():
  hill_and_bowl = lambda p: p @ p / 2 + 6 * jax.numpy.exp(-((p[0] + 3.7) ** 2 + p[1] ** 2) / 0.25)
  exact, start = {"line_search": jo.brent(1e-8), "max_step": None}, np.array([-3.78, 0.02])
  run = lambda method: jax.jit(lambda x: trajectory(hill_and_bowl, x, method, 20))(start)

  spiral = run(jo.fletcher_reeves(**exact, reset_every=None))
  angles, lengths = np.asarray(spiral.angles), np.linalg.norm(spiral.grads, axis=1)
  expected = lengths[1:-1] / lengths[:-2] / np.cos(angles[:-1])
  np.testing.assert_allclose(np.tan(angles[1:]), expected, rtol=1e-5)  # eq 37
  assert np.all(np.degrees(angles[3:]) > 70) and spiral.values[-1] > 0.1
  assert run(jo.polak_ribiere(**exact)).values[-1] < 1e-20


def test_beales_third_term_keeps_directions_conjugate_after_any_first_direction():
  rng = np.random.default_rng(1)
  a, x = np.diag(np.linspace(1, 2, 6)), rng.normal(size=6)
  _, memory = BEALE_POWELL.init(a @ x, 1.0)
  directions, update = [-a @ x + 0.05 * rng.normal(size=6)], jax.jit(BEALE_POWELL.update)
  for _ in range(2):
    u, g = directions[-1], a @ x
    length = -(g @ u) / (u @ a @ u)
    s, x = length * u, x + length * u
    direction, memory = update(memory, jo.Step(s, a @ s, a @ x, g, u, length, 0.0))
    directions.append(np.asarray(direction))
  assert memory.age == 2  # No restart.
  products = np.array(directions) @ a @ np.array(directions).T
  np.testing.assert_allclose(products - np.diag(np.diag(products)), 0, atol=1e-14)

  # Gradients that are far from orthogonal restart the cycle (eq 43), from the last direction.
  u, g = directions[-1], a @ x
  s = 1e-3 * u
  direction, memory = update(memory, jo.Step(s, a @ s, g + a @ s, g, u, 1e-3, 0.0))
  assert memory.age == 1
  np.testing.assert_array_equal(memory.direction, u)
  np.testing.assert_allclose(direction @ a @ u, 0, atol=1e-12)
