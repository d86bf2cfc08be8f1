"""Small helpers over pytrees and vectors that methods, driver and engines share."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

Tree = TypeVar("Tree")
_LARGE = 2**14  # Elements.


def select(condition: Any, chosen: Tree, otherwise: Tree) -> Tree:
  """`jnp.where` over two pytrees of one structure."""
  return jax.tree.map(lambda a, b: a if a is b else jnp.where(condition, a, b), chosen, otherwise)


def when(
  condition: Any,
  change: Callable[[Tree], Tree],
  tree: Tree,
  unchanged: Callable[[Tree], Tree] = lambda tree: tree,
) -> Tree:
  """`change(tree)` if `condition` holds, or else `tree`, which `unchanged` may mark as unread."""
  if max(map(jnp.size, jax.tree.leaves(tree))) < _LARGE:
    return lax.cond(condition, lambda: change(tree), lambda: unchanged(tree))
  # XLA's CPU compiler copies the arrays that go through a branch, but not those of a loop.
  once = lambda carry: (False, change(carry[1]))
  return lax.while_loop(lambda carry: carry[0], once, (condition, tree))[1]


def zeros_like(shapes: Tree) -> Tree:
  return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)


@jax.jit
def jaxopt2_unread(tree: Tree) -> Tree:
  """Promises that `tree` is replaced before it is read, so the fused engine need not keep it.

  The compiler knows this function by name.
  """
  return jax.tree.map(jnp.copy, tree)  # Or JAX would route the arrays around the call.


def full_precision() -> Any:
  """A context in which matrix products lose no digits: TF32's noise would defeat any line search.

  A CPU never loses any, and asking it not to makes JAX 0.12's matrix-vector products 3 to 6 times
  slower.
  """
  return jax.default_matmul_precision("default" if jax.default_backend() == "cpu" else "highest")


def epsilon(array: jax.Array) -> float:
  return float(jnp.finfo(array.dtype).eps)


def norm(vector: jax.Array) -> jax.Array:
  """The Euclidean length, without the overflow and underflow of squaring in float32."""
  if vector.dtype == jnp.float64:
    return jnp.sqrt(vector @ vector)
  # A sum, because XLA takes several times as long to find a maximum.
  total = jnp.maximum(jnp.sum(jnp.abs(vector)), jnp.finfo(vector.dtype).tiny)
  scaled = vector * (1 / total)
  return total * jnp.sqrt(scaled @ scaled)
