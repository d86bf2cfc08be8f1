"""Fits 10,000 noisy decays in one call, with bounds and error bars, then again with outliers."""

import jax
import jax.numpy as jnp

import jaxopt2 as jo

TIMES = jnp.linspace(0, 4, 32)
TRUTH = {"amplitude": 2.0, "rate": 1.3, "offset": 0.5}
START = {"amplitude": 1.0, "rate": 1.0, "offset": 0.1}
NOISE = 0.03


def model(params):
  return params["amplitude"] * jnp.exp(-params["rate"] * TIMES) + params["offset"]


def residuals(params, curve):
  return model(params) - curve


def fit_all(curves, loss=None):
  fit = lambda y: jo.least_squares(residuals, START, args=(y,), bounds=(0, None), loss=loss)
  return jax.jit(jax.vmap(fit))(curves)


def main():
  noise_key, outlier_key = jax.random.split(jax.random.key(0))
  curves = model(TRUTH) + NOISE * jax.random.normal(noise_key, (10_000, TIMES.size))
  fits = fit_all(curves)
  print(f"{fits.success.mean():.1%} converged, in {fits.evaluations.mean():.1f} evaluations each")

  # One curve's error bars should predict the scatter over all of them.
  first = jax.tree.map(lambda column: column[0], fits.params)
  errors = jo.standard_errors(residuals, first, args=(curves[0],))
  for name in TRUTH:
    scatter = fits.params[name].std()
    print(f"{name:>9}: {first[name]:.3f} ± {errors[name]:.3f}; scatter over all fits {scatter:.3f}")

  spiked = curves + 2 * jax.random.bernoulli(outlier_key, 0.05, curves.shape)
  for label, loss in [
    ("squares", None),
    ("Huber", jo.huber(NOISE)),
    ("Cauchy", jo.cauchy(2 * NOISE)),
  ]:
    error = jnp.median(jnp.abs(fit_all(spiked, loss).params["rate"] - TRUTH["rate"]))
    print(f"With 5% outliers, {label}: median error in the rate {error:.3f}")


if __name__ == "__main__":
  main()
