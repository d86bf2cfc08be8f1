"""A pytree in few arrays. Each array that crosses into a kernel costs time in every call."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from jaxopt2.layout import Layout

_LARGEST_JOINED = 256  # Elements.


def _groups(leaves: list[Any]) -> list[list[int]]:
  groups: dict[Any, list[int]] = {}
  for i, leaf in enumerate(leaves):
    small = math.prod(leaf.shape) <= _LARGEST_JOINED
    groups.setdefault(str(leaf.dtype) if small else i, []).append(i)
  return list(groups.values())


def bundle(tree: Any) -> list[jax.Array]:
  """The large leaves as they are, and the small ones joined by dtype."""
  leaves = jax.tree.leaves(tree)
  join = lambda parts: parts[0] if len(parts) == 1 else jnp.concatenate([*map(jnp.ravel, parts)])
  return [join([leaves[i] for i in group]) for group in _groups(leaves)]


def unbundle(arrays: list[jax.Array], like: Any) -> Any:
  """The pytree that `bundle` took apart. `like` has its structure, shapes and dtypes."""
  leaves, structure = jax.tree.flatten(like)
  for group, array in zip(_groups(leaves), arrays, strict=True):
    parts = Layout.of([leaves[i] for i in group]).unflatten(array) if len(group) > 1 else [array]
    for i, part in zip(group, parts, strict=True):
      leaves[i] = part
  return jax.tree.unflatten(structure, leaves)
