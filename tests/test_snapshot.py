"""An eager call may reuse its objective's trace only if nothing that it reads has changed."""

import dataclasses
import functools
import itertools
import os
import random
import time
import types
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxopt2 as jo
from jaxopt2.snapshot import snapshot
from jaxopt2.staging import stage_unless_unchanged

GLOBALS = globals()
centre = 1.0


def stage_once(function, x):
  return stage_unless_unchanged(lambda _, x: function(x), [], x)


def helper():
  return centre


class Model:
  shared = 1.0

  def __init__(self):
    self.own = 1.0

  def __call__(self, x):
    return x * self.own * self.through_property

  @property
  def through_property(self):
    return self.shared


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Weights:
  w: jax.Array

  def apply(self):
    return self.w * centre


class Pair(NamedTuple):
  a: np.ndarray
  b: list


def changes():
  """Functions equal to `x`, each with a change that doubles it."""
  double_global = lambda: GLOBALS.update(centre=2.0)
  yield "global", lambda x: x * centre, double_global
  yield "helper's global", lambda x: x * helper(), double_global
  yield "replaced helper", lambda x: x * helper(), lambda: GLOBALS.update(helper=lambda: 2.0)
  yield "inner function", lambda x: jax.vmap(lambda y: y * centre)(x), double_global
  yield "transformed", jax.vmap(lambda x: x * centre), double_global
  yield "class made inside", lambda x: Weights(x).apply(), double_global

  yield "activations", lambda x: jax.nn.relu(x) * centre + optax.l2_loss(0 * x), double_global

  array = np.ones(4)
  yield "array", lambda x: x * np.sqrt(array[::2]), lambda: array.fill(4)
  pair = Pair(np.ones(2), [{"k": 1}])
  yield "nested", lambda x: x * pair.a * pair.b[0]["k"], lambda: pair.b[0].update(k=2)
  listed = [1.0]
  yield "default", lambda x, c=listed: x * c[0], lambda: listed.insert(0, 2.0)
  bound = [1.0]
  yield "partial", functools.partial(lambda c, x: x * c[0], bound), lambda: bound.insert(0, 2.0)

  model = Model()
  yield "attribute", model, lambda: setattr(model, "own", 2.0)
  yield "class attribute", Model().__call__, lambda: setattr(Model, "shared", 2.0)
  tagged = lambda x: x * tagged.factor
  tagged.factor = 1.0
  yield "function attribute", tagged, lambda: setattr(tagged, "factor", 2.0)

  settings, read = types.ModuleType("settings"), lambda module: module.factor
  settings.factor = 1.0
  yield "module handed on", lambda x: x * read(settings), lambda: setattr(settings, "factor", 2.0)


@pytest.mark.parametrize("name", [name for name, _, _ in changes()])
def test_a_trace_is_reused_until_something_changes(name, monkeypatch):
  for space, key in (GLOBALS, "centre"), (GLOBALS, "helper"):
    monkeypatch.setitem(space, key, space[key])
  monkeypatch.setattr(Model, "shared", 1.0)
  function, change = next(case[1:] for case in changes() if case[0] == name)
  x = np.array([1.0, 3.0])
  staged, captured = stage_once(function, x)
  np.testing.assert_array_equal(staged(captured, x), x)
  assert stage_once(function, x)[0] is staged
  change()
  staged, captured = stage_once(function, x)
  np.testing.assert_array_equal(staged(captured, x), 2 * x)


class Forwarding:
  __slots__ = ("table",)

  def __getattr__(self, name):
    raise KeyError(name)


def imports():
  import math

  return math.pi


def test_what_cannot_be_watched_has_no_snapshot():
  rng, counter = np.random.default_rng(0), itertools.count()
  cached, jitted, ufunc = functools.cache(helper), jax.jit(helper), np.frompyfunc(helper, 0, 1)
  settings = types.ModuleType("settings")
  for function in (
    lambda: np.random.normal(),
    lambda: rng.normal(),
    lambda: random.random(),
    lambda: time.time(),
    lambda: next(counter),
    lambda: np.loadtxt("data.txt"),
    lambda: np.fromfile("data.bin"),
    lambda: open("data.txt").read(),  # noqa: SIM115
    lambda: os.environ["SCALE"],
    lambda: globals()["centre"],
    lambda: print("called"),
    lambda: cached(),
    lambda: jitted(),
    lambda: ufunc(),
    lambda: settings.__dict__["scale"],
    functools.partial(helper, Forwarding()),
    imports,
    functools.partial(np.sum, np.zeros(2**18)),
  ):
    assert snapshot(function) is None


def add_centre(total, _):
  return total + centre, None


def test_clearing_jaxs_caches_drops_a_trace_that_they_made_stale(monkeypatch):
  function, x = lambda x: jax.lax.scan(add_centre, x, length=1)[0], np.zeros(2)
  stage_once(function, x)
  monkeypatch.setitem(GLOBALS, "centre", 2.0)
  stage_once(function, x)  # `scan` has kept the old value.
  jax.clear_caches()
  staged, captured = stage_once(function, x)
  np.testing.assert_array_equal(staged(captured, x), 2)


def test_a_kept_trace_does_not_share_the_callers_array():
  make = lambda data: lambda x: jnp.sum((x - data) ** 2)
  first = np.array([1.0, 2.0])
  jo.minimise(make(first), np.zeros(2))
  first[:] = 7
  np.testing.assert_allclose(jo.minimise(make(np.array([1.0, 2.0])), np.zeros(2)).params, [1, 2])


def test_the_types_of_the_arguments_and_jaxs_settings_count(monkeypatch):
  function, x = lambda weights: weights.apply() * jnp.ones(2), Weights(np.float32([1, 3]))
  run = lambda: (lambda staged, captured: staged(captured, x))(*stage_once(function, x))
  assert run().dtype == "float64"
  with jax.enable_x64(False):
    assert run().dtype == "float32"
  monkeypatch.setitem(GLOBALS, "centre", 2.0)
  np.testing.assert_array_equal(run(), [2, 6])
