"""Runs any function as a one-step trial, so that an engine can be compared with XLA."""

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxopt2 import engines
from jaxopt2.trees import zeros_like

ON_GPU = jax.default_backend() == "gpu"
# On a GPU: a thread, part of a warp, a warp and a block a trial. On a CPU: scalar code and lanes.
LAYOUTS = ["fused:1", "fused:8", "fused:32", "fused:128"] if ON_GPU else ["fused:1", "fused"]


def as_trial(function, engine):
  def trial(*args):
    init = lambda: (zeros_like(jax.eval_shape(function, *args)), jnp.bool_(False))
    # Without the branch, a CPU would take work on the arguments alone out of the step.
    once = lambda state: jax.lax.cond(state[1], lambda: state[0], lambda: function(*args))
    step = lambda state: (once(state), jnp.bool_(True))
    return engines.run(init, step, lambda state: state[1], lambda state: state[0], engine)

  return trial


def run_both(function, engine, *args, in_axes=0):
  """The engine's results and XLA's, which takes one trial at a time so that it is not batching."""
  with jax.default_matmul_precision("highest"):
    ours = jax.jit(jax.vmap(as_trial(function, engine), in_axes))(*args)
    axes = in_axes if isinstance(in_axes, tuple) else (in_axes,) * len(args)
    size = next(len(x) for x, axis in zip(args, axes, strict=True) if axis == 0)
    pick = lambda i: [
      jnp.asarray(x)[... if a is None else i] for x, a in zip(args, axes, strict=True)
    ]
    reference = jax.jit(lambda: jax.lax.map(lambda i: function(*pick(i)), jnp.arange(size)))()
  chex.assert_trees_all_equal_shapes_and_dtypes(ours, reference)
  return jax.device_get((ours, reference))


def assert_close(ours, reference, ulps=64):
  """Equal to rounding, measured against the largest number of each array."""
  for (path, x), y in zip(jax.tree.leaves_with_path(ours), jax.tree.leaves(reference), strict=True):
    if x.dtype.kind == "f":
      rtol = ulps * np.finfo(x.dtype).eps
      scale = np.max(np.abs(y[np.isfinite(y)]), initial=1)
      np.testing.assert_allclose(x, y, rtol, rtol * scale, err_msg=str(path))
    else:
      np.testing.assert_array_equal(x, y, err_msg=str(path))
