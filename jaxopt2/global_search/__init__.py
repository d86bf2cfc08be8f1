"""Ways out of local minima: Beigi's growing network, and the rivals that he names."""

from jaxopt2.global_search.growing import Growth, grow
from jaxopt2.global_search.rivals import anneal, perturb, restart

__all__ = ["Growth", "anneal", "grow", "perturb", "restart"]
