"""How a pytree of parameters maps onto the flat vector that methods see."""

import dataclasses
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Layout:
  """A pytree's structure and shapes. It holds no arrays, so a loop carries it for nothing."""

  structure: Any
  shapes: tuple[tuple[int, ...], ...]

  @classmethod
  def of(cls, tree: Any) -> "Layout":
    leaves, structure = jax.tree.flatten(tree)
    return cls(structure, tuple(map(jnp.shape, leaves)))

  def unflatten(self, vector: jax.Array) -> Any:
    ends = itertools.pairwise(itertools.accumulate(map(math.prod, self.shapes), initial=0))
    leaves = (vector[a:b].reshape(shape) for (a, b), shape in zip(ends, self.shapes, strict=True))
    return self.structure.unflatten(leaves)
