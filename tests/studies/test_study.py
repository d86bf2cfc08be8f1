import jax.numpy as jnp
import numpy as np
import pytest

import jaxopt2 as jo
from jaxopt2 import studies
from jaxopt2.studies import study as design


def test_a_setting_goes_to_whatever_takes_it():
  grid = {
    "learning_rate": np.array([0.1, 0.2]),
    "adam.learning_rate": 0.5,
    "backprop.momentum": [0, 0.9, 0.9],
    "tolerance": [0.01],
    "hidden": range(2, 4),
  }
  problems, methods = design.recipes(studies.Study("xor", ["backprop", "Adam", "dfp"], grid))
  assert [recipe.settings for recipe in problems] == [{"hidden": 2}, {"hidden": 3}]
  assert [(recipe.label, *recipe.settings.values()) for recipe in methods] == [
    *[("backprop", rate, momentum) for rate in (0.1, 0.2) for momentum in (0.0, 0.9)],
    ("adam", 0.5),
    ("dfp", 0.01),
  ]
  assert design.make_method(methods[-1]) is jo.dfp(line_search=jo.brent(tolerance=0.01))


def test_tolerance_belongs_to_the_named_line_search():
  grid = {"line_search": "strong_wolfe", "tolerance": 0.2}
  [method] = design.recipes(studies.Study(methods="bfgs", grid=grid))[1]
  assert design.make_method(method) is jo.bfgs(line_search=jo.strong_wolfe(curvature=0.2))


def test_stopping_rules_are_settings_of_every_method():
  contender = studies.Contender(jo.bfgs(), jo.Stopping(restarts=1))
  [method] = design.recipes(studies.Study(methods={"mine": contender}, grid={"give_up": 0}))[1]
  assert design.make_method(method) is jo.bfgs()
  assert design.make_stopping(method) == jo.Stopping(give_up=0, restarts=1)


BOWL = jo.Problem(lambda x: x @ x, lambda key: jnp.ones(2))
UNHALVED = jo.Problem(BOWL.loss, BOWL.init, residuals=lambda x: x)


@pytest.mark.parametrize(
  "options, message",
  [
    ({"trials": 0}, "trials must be a whole number"),
    ({"trials": 2.5}, "trials must be a whole number"),
    ({"seed": -1}, "seed must be"),
    ({"methods": []}, "at least one method"),
    ({"methods": [jo.bfgs()]}, "list of names, or a dict"),
    ({"methods": {"mine": 3}}, "mine must be a jaxopt2.Method"),
    ({"methods": ["dfp", "DFP"]}, "Two methods are named 'dfp'"),
    ({"grid": {"rate": [1]}}, "Choose from .*learning_rate"),
    ({"grid": {"bfgs.tolerance": [0.1]}}, "names nothing in this study"),
    ({"grid": {"momentum": []}}, "one or more"),
    ({"grid": {"momentum": [np.nan]}}, "one or more"),
    ({"grid": {"momentum": [0.5, 1.5]}}, "momentum must be a number in"),
    ({"grid": {"init_range": [1.0, -1.0]}}, "must be a number in"),
    ({"grid": {"line_search": "golden"}}, "Choose from brent"),
    ({"problems": {"p": lambda momentum: BOWL}, "grid": {"momentum": 0.5}}, "Say which"),
    ({"grid": {"give_up": [0.1, -1.0]}}, "give_up must be"),
    ({"milestones": [0.01]}, "Lower the target"),
    ({"problems": {"p": BOWL}, "methods": "levenberg_marquardt"}, "p has none"),
    ({"problems": {"p": UNHALVED}, "methods": "levenberg_marquardt"}, "half the sum"),
  ],
)
def test_a_mistake_is_named_before_anything_runs(options, message):
  with pytest.raises((ValueError, TypeError), match=message):
    studies.plan(studies.Study(**options))
