import chex
import jax
import numpy as np
import pytest
import scipy.linalg

from jaxopt2 import approximation as ap
from jaxopt2.problems.van_der_smagt import sincos_samples

X, Y = sincos_samples()
BETWEEN = np.linspace(0, 2 * np.pi, 101)


def reference(x, y, degree):
  return np.polynomial.Chebyshev.fit(x, y, degree)(BETWEEN)


def test_forsythes_polynomials_are_orthonormal_over_the_samples():
  basis = ap.fit_forsythe(X, Y, 10).basis(X)
  np.testing.assert_allclose(basis.T @ basis, np.eye(11), atol=1e-14)


def test_both_bases_give_the_least_squares_fit_until_rounding_ruins_the_monomials():
  for fit in ap.fit_forsythe, ap.fit_monomials:
    np.testing.assert_allclose(fit(X, Y, 4)(BETWEEN), reference(X, Y, 4), atol=1e-10)
  np.testing.assert_allclose(ap.fit_forsythe(X, Y, 17)(BETWEEN), reference(X, Y, 17), atol=1e-10)
  assert np.max(np.abs(ap.fit_monomials(X, Y, 17)(BETWEEN) - reference(X, Y, 17))) > 1e-4


def test_the_monomials_normal_matrix_tends_to_hilberts():
  x = (np.arange(1000) + 0.5) / 1000
  np.testing.assert_allclose(ap.monomial_normal_matrix(x, 4) / 1000, scipy.linalg.hilbert(5), 1e-5)


def test_adding_samples_one_by_one_equals_fitting_them_all():
  rng = np.random.default_rng(0)
  x, y = rng.uniform(-2, 9, 200), rng.normal(size=200)
  x[5] = X[3]
  add = lambda fit, sample: (fit.add(*sample), None)
  added = jax.lax.scan(add, ap.fit_forsythe(X, Y, 8), (x, y))[0]
  chex.assert_trees_all_close(added, ap.fit_forsythe(np.r_[X, x], np.r_[Y, y], 8), atol=1e-11)


def test_fits_batch_and_keep_float32():
  ys = np.float32([Y, 2 * Y])
  fits = jax.vmap(lambda y: ap.fit_forsythe(np.float32(X), y, 10).add(1.0, 0.0)(BETWEEN))(ys)
  chex.assert_type(fits, np.float32)
  np.testing.assert_allclose(fits[1], 2 * reference(np.r_[X, 1], np.r_[Y, 0], 10), atol=1e-4)


@pytest.mark.parametrize(
  "x, y, message",
  [([0, 1, 1], [1, 2, 3], "2 distinct"), ([0, 1, 2], [1, 2], "one length"), ([0], [np.nan], "NaN")],
)
def test_bad_samples_are_named(x, y, message):
  with pytest.raises(ValueError, match=message):
    ap.fit_forsythe(x, y, 2)
