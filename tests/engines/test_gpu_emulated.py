"""The GPU layouts' differential tests, on an emulator. With a GPU they run on that instead."""

import sys

import jax
import pytest

from jaxopt2.engines import choice
from jaxopt2.engines.fused import gpu
from tests import test_optax_adapter
from tests.engines import (
  emulator,
  test_batching,
  test_primitives,
  test_random_programs,
  test_tiling,
)
from tests.engines.harness import ON_GPU

pytestmark = pytest.mark.skipif(ON_GPU or sys.platform != "linux", reason="Needs Linux, no GPU.")


@pytest.fixture(autouse=True)
def emulated(monkeypatch):
  monkeypatch.setitem(choice._KERNELS, "cpu", choice._KERNELS["cuda"])
  monkeypatch.setattr(gpu.Kernel, "launch", emulator.launch)
  choice.plan.cache_clear()
  yield
  choice.plan.cache_clear()


@pytest.fixture(autouse=True, scope="module")
def no_shared_programs():
  jax.clear_caches()
  yield
  jax.clear_caches()


@pytest.mark.parametrize("engine", ["fused:1", "fused:8", "fused:64"])
def test_array_operations_and_control_flow(engine):
  test_primitives.test_array_operations(engine, "float64", 0)
  test_primitives.test_control_flow(engine, "float32")
  test_primitives.test_linear_algebra(engine, 11 if engine == "fused:1" else 17, 2)


def test_expanded_primitives():
  test_primitives.test_sorts_and_solves("fused:8")
  test_primitives.test_convolutions_and_pooling("fused:8")


@pytest.mark.parametrize("engine", ["fused:1", "fused:4"])
def test_whole_solves(engine):
  test_batching.test_nested_vmap_with_data_and_hyperparameters(engine)
  test_batching.test_engines_follow_the_same_path(engine)


def test_an_optax_update():
  test_optax_adapter.test_takes_the_steps_that_minimise_takes("lbfgs")


@pytest.mark.parametrize("name", ["standardised", "labels"])
def test_blocks_of_samples(name):
  test_tiling.test_value_and_gradient(name, 251, "fused:32")


@pytest.mark.parametrize("seed", test_random_programs.SEEDS[::2])
def test_random_program(seed):
  engines = ["fused:1", f"fused:{[2, 4, 8, 32][seed // 2 % 4]}"]
  test_random_programs.check(1000 + seed + seed // 2 % 2, engines, [3, 5, 9, 14])
