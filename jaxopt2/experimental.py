"""Every experimental or private JAX name that the package uses, kept in one place."""

from jax._src.config import _check_vma as check_varying_axes
from jax._src.dispatch import prim_requires_devices_during_lowering
from jax._src.util import cache as jax_cache
from jax.experimental import multihost_utils
from jax.experimental.custom_partitioning import ArrayMapping, SdyShardingRule, custom_partitioning

__all__ = [
  "ArrayMapping",
  "SdyShardingRule",
  "check_varying_axes",
  "custom_partitioning",
  "jax_cache",
  "multihost_utils",
  "prim_requires_devices_during_lowering",
]
