"""Networks and test problems."""

from jaxopt2.problems.base import Problem
from jaxopt2.problems.more_garbow_hillstrom import MGH
from jaxopt2.problems.network import Network, uniform
from jaxopt2.problems.van_der_smagt import regression, sincos, tan, xor

PROBLEMS = {"xor": xor, "sincos": sincos, "tan": tan}

__all__ = ["MGH", "PROBLEMS", "Network", "Problem", "regression", "sincos", "tan", "uniform", "xor"]
