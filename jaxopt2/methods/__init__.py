"""The minimisers, in plain JAX."""
