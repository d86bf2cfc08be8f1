"""Networks and test problems."""

from jaxopt2.problems.base import Problem
from jaxopt2.problems.beigi import encoder, logistic_xor
from jaxopt2.problems.more_garbow_hillstrom import MGH
from jaxopt2.problems.network import Network, uniform
from jaxopt2.problems.van_der_smagt import regression, sincos, tan, xor

PROBLEMS = {"xor": xor, "sincos": sincos, "tan": tan}
PROBLEMS |= {"logistic_xor": logistic_xor, "encoder": encoder}

__all__ = ["MGH", "PROBLEMS", "Network", "Problem", "regression", "sincos", "tan", "uniform", "xor"]
__all__ += ["encoder", "logistic_xor"]
