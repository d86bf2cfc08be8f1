"""Every method becomes valid GPU code in both layouts. This needs no GPU."""

import shutil
import subprocess

import jax
import jax.numpy as jnp
import pytest

import jaxopt2 as jo
from jaxopt2.engines.primitive import plans
from jaxopt2.problems import xor
from tests.engines import test_primitives as primitives
from tests.engines.harness import as_trial


def assemble(function, args, folder):
  (plan,) = plans(function, *args, platform="gpu")
  name, ptx = plan.kernel.ptx
  assert f".entry {name}(" in ptx
  assert ".extern .func" not in ptx  # Nothing would be there to link against.
  if shutil.which("ptxas"):
    (folder / "kernel.ptx").write_text(ptx)
    command = ["ptxas", "-O0", "-arch=sm_90", "kernel.ptx", "-o", "kernel.cubin"]
    subprocess.run(command, cwd=folder, check=True, timeout=120)


@pytest.mark.parametrize("name", jo.METHODS)
def test_methods(name, tmp_path):
  problem, method, widths = xor(), jo.METHODS[name](), ["float32", "float64"]
  if list(jo.METHODS).index(name) % 2:
    widths.reverse()
  for engine, dtype in zip(["fused:1", "fused:32"], widths, strict=True):

    def trial(key, engine=engine, dtype=dtype):
      start = problem.init(key, dtype)
      return jo.least_squares(problem.residuals, start, method=method, engine=engine)

    assemble(jax.vmap(trial), [jax.random.split(jax.random.key(0), 64)], tmp_path)


@pytest.mark.parametrize("engine, dtype", [("fused:1", "float32"), ("fused:8", "float64")])
def test_every_primitive(engine, dtype, tmp_path):
  trial = jax.vmap(as_trial(primitives.everything, engine))
  assemble(trial, primitives.array_inputs(dtype), tmp_path)


def test_a_team_rounds_its_shared_sums_alike():
  """Fusing a square into the exchange would give each thread its own rounding."""
  trial = jax.vmap(as_trial(lambda x: jnp.sum((3 * x * x - x) ** 2), "fused:32"))
  (plan,) = plans(trial, jnp.ones((8, 32), "float32"), platform="gpu")
  _, _, exchanges = plan.kernel.ptx[1].partition("shfl.sync")
  assert exchanges.count("add.rn.f32") == 5 and "fma" not in exchanges
