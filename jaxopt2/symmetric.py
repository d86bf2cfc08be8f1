"""A symmetric matrix, of which the fused engine's CPU kernels touch only the lower triangle.

That halves an update's arithmetic and the cache that the matrix takes. The compiler knows the
jitted functions here by name; everywhere else they run as written.
"""

import dataclasses

import jax
import jax.numpy as jnp


@jax.jit
def jaxopt2_symmetric_diagonal(diagonal: jax.Array) -> jax.Array:
  return jnp.where(jnp.eye(diagonal.size, dtype=bool), diagonal, 0)


@jax.jit
def jaxopt2_symmetric_product(entries: jax.Array, vector: jax.Array) -> jax.Array:
  return entries @ vector


@jax.jit
def jaxopt2_symmetric_update(entries: jax.Array, factor: jax.Array, *pairs: jax.Array) -> jax.Array:
  return sum(map(jnp.outer, pairs[::2], pairs[1::2]), factor * entries)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Symmetric:
  """Read it through its methods: the upper triangle of `entries` may hold anything."""

  entries: jax.Array

  @classmethod
  def diagonal(cls, diagonal: jax.Array) -> "Symmetric":
    return cls(jaxopt2_symmetric_diagonal(diagonal))

  def __matmul__(self, vector: jax.Array) -> jax.Array:
    return jaxopt2_symmetric_product(self.entries, vector)

  def __rmul__(self, factor: jax.Array) -> "Symmetric":
    return self.updated(factor)

  def updated(self, factor: float | jax.Array, *outer: tuple[jax.Array, jax.Array]) -> "Symmetric":
    """`factor * self`, plus the outer product of each pair. Their sum must be symmetric."""
    vectors = (vector for pair in outer for vector in pair)
    factor = jnp.asarray(factor, self.entries.dtype)
    return Symmetric(jaxopt2_symmetric_update(self.entries, factor, *vectors))

  def dense(self) -> jax.Array:
    return jnp.tril(self.entries) + jnp.tril(self.entries, -1).mT
