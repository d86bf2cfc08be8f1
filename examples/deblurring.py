"""`scaled_cg` restores a blurred, noisy signal of 20,000 values, keeping only a few vectors.

Run: python -m examples.deblurring
"""

import jax
import jax.numpy as jnp
import numpy as np

import jaxopt2 as jo


def blur(signal):
  return sum(jnp.roll(signal, shift) for shift in range(-4, 5)) / 9


def main():
  rng = np.random.default_rng(0)
  truth = np.repeat(rng.uniform(size=500), 40).astype(np.float32)
  seen = jax.jit(blur)(truth) + rng.normal(0, 0.01, truth.size).astype(np.float32)

  def loss(signal):
    roughness = jnp.sqrt(jnp.diff(signal) ** 2 + 1e-6)  # Grows linearly, so it keeps edges sharp.
    return jnp.sum((blur(signal) - seen) ** 2) + 0.01 * jnp.sum(roughness)

  result = jo.minimise(loss, seen, method=jo.scaled_cg(), max_evaluations=1_000)
  before, after = (np.std(signal - truth) for signal in (seen, result.params))
  print(f"The error fell from {before:.4f} to {after:.4f} in {result.evaluations} evaluations.")
  return before, after


if __name__ == "__main__":
  main()
