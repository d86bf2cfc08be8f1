"""Step rules: scalar `init`/`update` pairs that choose how far to go along a direction."""

from jaxopt2.line_searches.base import LineResult, LineSearch, Search, search_line
from jaxopt2.line_searches.brent import brent
from jaxopt2.line_searches.simple import backtracking, fixed_step
from jaxopt2.line_searches.wolfe import strong_wolfe

__all__ = [
  "LineResult",
  "LineSearch",
  "Search",
  "backtracking",
  "brent",
  "fixed_step",
  "search_line",
  "strong_wolfe",
]
