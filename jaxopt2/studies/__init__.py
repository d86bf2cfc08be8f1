"""Sweeps over problems, methods and settings, with statistics, pictures and storage.

The pictures are in `jaxopt2.studies.plots`, which alone needs Matplotlib.
"""

from jaxopt2.studies.programs import plan
from jaxopt2.studies.progress import ProgressLine
from jaxopt2.studies.results import Contest, Outcome, Results, compare, load
from jaxopt2.studies.running import own_folder, replot, run
from jaxopt2.studies.study import Contender, Study

__all__ = [
  "Contender",
  "Contest",
  "Outcome",
  "ProgressLine",
  "Results",
  "Study",
  "compare",
  "load",
  "own_folder",
  "plan",
  "replot",
  "run",
]
