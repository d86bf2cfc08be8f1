"""Losses over many samples, which the compiler runs a block at a time, against XLA."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxopt2.engines.primitive import plans
from tests.engines.harness import LAYOUTS, ON_GPU, as_trial, assert_close, run_both

hidden = lambda w, x: jnp.tanh(x @ w)
LOSSES = {
  "one_pass": lambda w, x: jnp.sum((hidden(w, x) @ w[0] - x[:, 0]) ** 2),
  "root_of_a_sum": lambda w, x: jnp.sqrt(jnp.mean(hidden(w, x) ** 2)),
  "standardised": lambda w, x: jnp.sum(jnp.sin(jax.nn.standardize(hidden(w, x), axis=0))),
  "softmax_over_samples": lambda w, x: jax.nn.softmax(hidden(w, x).T, axis=1).max(1).sum(),
  "neighbours": lambda w, x: (
    jnp.sum(jnp.diff(h := hidden(w, x), axis=0) ** 2) + jnp.sum(h[::-1] * h)
  ),
  "labels": lambda w, x: jax.nn.log_softmax(x @ w)[np.arange(len(x)), np.arange(len(x)) % 5].sum(),
  "pairs": lambda w, x: jnp.sum(jnp.cos((h := hidden(w, x[:45])) @ h.T)),
  "gram": lambda w, x: jnp.sum(jnp.sin((h := hidden(w, x)).T @ h / 99)),
  "joined": lambda w, x: jnp.sum(
    jnp.pad(jnp.hstack([x, hidden(w, x)]), ((0, 0), (1, 2)))[:, 2:] ** 3
  ),
  "rows_of_samples": lambda w, x: jnp.sum((h := hidden(w, x).T)[1:] * h[:-1] * h[3]),
  "convolved": lambda w, x: jnp.sum(
    jnp.tanh(jax.lax.conv(x[:, None], w[:, None, :2], (1,), "SAME"))
  ),
  "filtered": lambda w, x: jnp.sum(jnp.convolve(hidden(w, x)[:, 0], w[0], "same") ** 2),
  "in_a_branch": lambda w, x: jax.lax.cond(
    w[0, 0] > 0, lambda: hidden(w, x).var(), lambda: w.sum()
  ),
}


def inputs(samples):
  rng = np.random.default_rng(0)
  return rng.normal(size=(9, 3, 8)) / 2, rng.normal(size=(samples, 3))


@pytest.mark.parametrize("samples, engine", [(256, LAYOUTS[0 + 2 * ON_GPU]), (211, LAYOUTS[-1])])
@pytest.mark.parametrize("name", LOSSES)
def test_value_and_gradient(name, samples, engine):
  function = jax.value_and_grad(LOSSES[name])
  assert_close(*run_both(function, engine, *inputs(samples), in_axes=(0, None)), ulps=1000)


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_the_working_set_and_the_code_do_not_grow_with_the_samples(platform):
  trial = jax.vmap(as_trial(jax.value_and_grad(LOSSES["one_pass"]), "fused"), (0, None))
  few, many = (plans(trial, *inputs(n), platform=platform)[0].kernel for n in (1024, 2**17))
  assert many.workspace <= 1.1 * few.workspace
  assert len(many.text) <= 1.1 * len(few.text)
