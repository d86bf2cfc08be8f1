import pytest

from examples import deblurring, physics_informed


def test_the_physics_informed_network_matches_the_exact_solution():
  result, error = physics_informed.main(target=1e-6)
  assert result.success and result.evaluations < 2_000
  assert error < 3e-5


def test_the_equinox_model_learns_by_both_routes():
  pytest.importorskip("equinox")
  from examples import equinox_model

  assert min(equinox_model.main()) > 0.98


def test_deblurring_removes_most_of_the_error():
  before, after = deblurring.main()
  assert after < before / 5
