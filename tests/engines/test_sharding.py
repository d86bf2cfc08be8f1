"""A sharded batch stays sharded. JAX fixes its device count at start-up, hence the subprocess."""

import functools
import os
import re
import subprocess
import sys

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxopt2 as jo


def check(engine):
  def trial(key, centre):
    loss = lambda x: jnp.sum(jnp.cosh(x - centre))
    return jo.minimise(loss, jax.random.normal(key, (4,)), method=jo.bfgs(), engine=engine)

  keys, centres = jax.random.split(jax.random.key(0), 24), np.arange(8.0).reshape(2, 4) / 8
  grid = jax.vmap(jax.vmap(trial, (0, None)), (None, 0))
  expected = jax.device_get(jax.jit(grid)(keys, centres))
  assert expected.success.all()

  def run(function, mesh, key_spec=P(), centre_spec=P()):  # noqa: B008
    args = jax.device_put(
      (keys, centres), (NamedSharding(mesh, key_spec), NamedSharding(mesh, centre_spec))
    )
    compiled = jax.jit(function).lower(*args).compile()
    result = compiled(*args)
    if engine == "fused" or not mesh.explicit_axes:
      assert not re.search(
        "all-gather|all-reduce|all-to-all|collective-permute", compiled.as_text()
      )
      assert result.params.addressable_shards[0].data.size == result.params.size // 2
    if engine == "fused":
      chex.assert_trees_all_equal(jax.device_get(result), expected)
    chex.assert_trees_all_close(jax.device_get(result.params), expected.params, atol=1e-5)
    assert jax.jit(jo.summarise)(result).histogram.sum() == 48

  auto, explicit = (
    jax.make_mesh((2,), ("d",), (kind,)) for kind in (AxisType.Auto, AxisType.Explicit)
  )
  run(grid, auto, key_spec=P("d"))
  run(grid, auto, centre_spec=P("d"))
  run(grid, explicit, key_spec=P("d"))
  with jax.set_mesh(explicit):
    run(grid, explicit, key_spec=P("d"))
  for checked in (False, True):
    specs = {"in_specs": (P("d"), P()), "out_specs": P(None, "d")}
    run(jax.shard_map(grid, mesh=auto, check_vma=checked, **specs), auto, key_spec=P("d"))


def check_one_solve():
  """Its data are sharded, and must not be gathered."""
  mesh, data = jax.make_mesh((2,), ("d",), (AxisType.Auto,)), np.arange(24.0).reshape(8, 3)
  loss = lambda x, data: jnp.mean((x - data) ** 2)
  optimiser = jo.as_optax(jo.lbfgs())

  def update(loss, data):
    x, fun = jnp.ones(3), lambda x: loss(x, data)
    value, grad = jax.value_and_grad(fun)(x)
    return optimiser.update(grad, optimiser.init(x), x, value=value, grad=grad, value_fn=fun)[0]

  solve = lambda data: jo.minimise(loss, jnp.ones(3), args=(data,)).params
  in_parts = functools.partial(update, lambda x, data: jax.lax.pmean(loss(x, data), "d"))
  by_hand = jax.shard_map(in_parts, mesh=mesh, in_specs=P("d"), out_specs=P())
  sharded = jax.device_put(data, NamedSharding(mesh, P("d")))
  for function, expected in (solve, data.mean(0)), (by_hand, update(loss, data)):
    compiled = jax.jit(function).lower(sharded).compile()
    assert "all-gather" not in compiled.as_text()
    np.testing.assert_allclose(compiled(sharded), expected, rtol=1e-5)


def test_two_devices():
  environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
  done = subprocess.run([sys.executable, __file__], env=environment, capture_output=True, text=True)
  assert done.returncode == 0, done.stderr


if __name__ == "__main__":
  check("fused")
  check("pool:4")
  check_one_solve()
