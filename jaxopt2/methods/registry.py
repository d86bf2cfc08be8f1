"""Every method by name."""

from collections.abc import Callable

from jaxopt2.methods.base import Method
from jaxopt2.methods.conjugate import fletcher_reeves, polak_ribiere, powell_cg
from jaxopt2.methods.davidon import davidon, lsfl
from jaxopt2.methods.gradient import backprop, silva_almeida, steepest_descent
from jaxopt2.methods.hybrid import hybrid
from jaxopt2.methods.limited_memory import lbfgs
from jaxopt2.methods.marquardt import levenberg_marquardt
from jaxopt2.methods.quasi_newton import bfgs, broyden_rank_one, davidon_unprojected, dfp, hoshino
from jaxopt2.methods.scaled_conjugate import scaled_cg
from jaxopt2.methods.secant import greenstadt, pearson, projected_newton
from jaxopt2.methods.self_scaled_broyden import ssbroyden
from jaxopt2.methods.self_scaling import ssvm

_FACTORIES: tuple[Callable[..., Method], ...] = (
  backprop,
  silva_almeida,
  steepest_descent,
  fletcher_reeves,
  polak_ribiere,
  powell_cg,
  dfp,
  bfgs,
  levenberg_marquardt,
  broyden_rank_one,
  pearson,
  greenstadt,
  projected_newton,
  ssvm,
  hoshino,
  davidon_unprojected,
  davidon,
  lsfl,
  ssbroyden,
  lbfgs,
  scaled_cg,
  hybrid,
)

METHODS: dict[str, Callable[..., Method]] = {make.__name__: make for make in _FACTORIES}
