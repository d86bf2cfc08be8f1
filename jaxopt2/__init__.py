"""Compare minimisers with evidence, then run the best one thousands of times."""

from jaxopt2 import problems
from jaxopt2.engines import explain
from jaxopt2.fitting import covariance, least_squares, standard_errors
from jaxopt2.global_search import Growth, grow
from jaxopt2.line_searches import backtracking, brent, fixed_step, search_line, strong_wolfe
from jaxopt2.methods.base import Method, Point, State, rise
from jaxopt2.methods.conjugate import fletcher_reeves, polak_ribiere, powell_cg
from jaxopt2.methods.davidon import davidon, lsfl
from jaxopt2.methods.default import default_method
from jaxopt2.methods.descent import Direction, Step, descent
from jaxopt2.methods.from_optax import from_optax
from jaxopt2.methods.gradient import backprop, silva_almeida, steepest_descent
from jaxopt2.methods.hybrid import hybrid
from jaxopt2.methods.limited_memory import lbfgs
from jaxopt2.methods.marquardt import levenberg_marquardt
from jaxopt2.methods.quasi_newton import bfgs, broyden_rank_one, davidon_unprojected, dfp, hoshino
from jaxopt2.methods.registry import METHODS
from jaxopt2.methods.scaled_conjugate import scaled_cg
from jaxopt2.methods.secant import greenstadt, pearson, projected_newton
from jaxopt2.methods.self_scaled_broyden import ssbroyden
from jaxopt2.methods.self_scaling import ssvm
from jaxopt2.methods.sequence import sequence
from jaxopt2.methods.units import rescaled
from jaxopt2.optax_adapter import as_optax
from jaxopt2.problems import Network, Problem
from jaxopt2.result import Result, Status
from jaxopt2.robust import cauchy, huber
from jaxopt2.solve import minimise
from jaxopt2.stopping import Stopping
from jaxopt2.summary import Summary, summarise
