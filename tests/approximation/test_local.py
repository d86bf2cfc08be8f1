import subprocess
import sys

import numpy as np

from jaxopt2 import approximation as ap


def test_a_spline_reproduces_a_cubic_from_unordered_and_repeated_samples():
  x, cubic = np.array([3.0, 0, 1, 5, 1, 2]), np.polynomial.Polynomial([1, -2, 0.5, 3])
  spline = ap.fit_spline(x, cubic(x) + [0, 0, 1, 0, -1, 0])
  np.testing.assert_allclose(spline([0.3, 4.1]), cubic(np.array([0.3, 4.1])))


def test_a_table_gives_the_nearest_sample_or_the_line_between_two():
  x, y, at = [4, 0, 1], [7, 5, 6], [-9, 0.4, 0.6, 2.4, 2.6, 9, np.nan]
  np.testing.assert_array_equal(ap.fit_table(x, y)(at), [5, 5, 6, 6, 7, 7, np.nan])
  np.testing.assert_allclose(ap.fit_table(x, y, smooth=True)([0.4, 2.5, 9]), [5.4, 6.5, 7])


def test_the_core_does_not_load_this_package():
  code = "import sys, jaxopt2; sys.exit('jaxopt2.approximation' in sys.modules)"
  assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
