"""Minimum-entropy learning against plain retraining, one sample of sin(x)cos(2x) at a time."""

import functools
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxopt2 as jo
from experiments.launching import launch
from jaxopt2 import approximation as ap
from jaxopt2.problems.van_der_smagt import sincos_samples
from jaxopt2.studies.figures import new_figure, save_figure
from jaxopt2.studies.tables import markdown_table

SAMPLES = 100
DOMAIN, TRUTH = sincos_samples(200)
NETWORK = jo.Network((1, 10, 1))
CENTRES = np.linspace(0, 2 * np.pi, 16)
bumps = lambda spacings: (
  ap.gaussian_basis(CENTRES, spacings * CENTRES[1]),
  lambda key: 0 * CENTRES,
)
MODELS: dict[str, tuple[Any, Callable[[jax.Array], Any]]] = {
  "narrow bumps": bumps(0.7),
  "wide bumps": bumps(2.0),
  "sigmoid network": (lambda params, x: NETWORK.apply(params, x[None] - np.pi)[0], NETWORK.init),
}
with_probes = lambda n: functools.partial(ap.minimum_entropy_step, probes=sincos_samples(n)[0])
RULES: dict[str, Callable[..., Any]] = {
  "minimum entropy": with_probes(300),
  "retraining": ap.retrain_step,
  "minimum entropy, 40 probes": with_probes(40),
}


def learn(model: str, rule: str, key: jax.Array) -> tuple[jax.Array, jax.Array]:
  """The mean squared error over the domain after each sample, and the change that each made."""
  (apply, init), (start_key, sample_key) = MODELS[model], jax.random.split(key)
  everywhere = lambda params: jax.vmap(lambda x: apply(params, x))(DOMAIN)

  def step(old: Any, row: jax.Array) -> tuple[Any, tuple[jax.Array, jax.Array]]:
    new = RULES[rule](apply, old, jnp.asarray(DOMAIN)[row], jnp.asarray(TRUTH)[row])
    now = everywhere(new)
    return new, (jnp.mean((now - TRUTH) ** 2), jnp.mean((now - everywhere(old)) ** 2))

  return jax.lax.scan(
    step, init(start_key), jax.random.choice(sample_key, len(DOMAIN), (SAMPLES,))
  )[1]


def draw_one_step(panel: Any) -> None:
  """The paper's Figure 1."""
  apply = MODELS["wide bumps"][0]
  curve = jax.vmap(apply, (None, 0))
  before = jo.least_squares(lambda w: curve(w, DOMAIN) - TRUTH, 0 * CENTRES).params
  x, y = 2.5, 0.8
  for name, rule in RULES.items():
    panel.plot(DOMAIN, curve(rule(apply, before, x, y), DOMAIN), label=name)
  panel.plot(DOMAIN, curve(before, DOMAIN), "k:", label="before")
  panel.plot(x, y, "ko", label="new sample")
  panel.set(title="one step, wide bumps", xlabel="x")


def main(trials: int, seed: int, out: Path) -> None:
  key = jax.random.key(seed)
  figure, (first, *others) = new_figure(1, 4, size=(11, 3.3))
  draw_one_step(first)
  panels, seen, rows = dict(zip(MODELS, others, strict=True)), np.arange(1, SAMPLES + 1), []
  for model, rule in itertools.product(MODELS, RULES):
    run = jax.jit(jax.vmap(functools.partial(learn, model, rule)))
    errors, changes = run(jax.random.split(key, trials))
    low, median, high = np.quantile(errors, [0.25, 0.5, 0.75], axis=0)
    panels[model].semilogy(seen, median)
    panels[model].fill_between(seen, low, high, alpha=0.25)
    panels[model].set(title=model, xlabel="samples seen", ylim=(1e-5, 30))
    figures = median[19], median[-1], np.median(np.sum(changes, axis=1))
    rows.append([model, rule, *(f"{number:.2g}" for number in figures)])
  others[0].set_ylabel("mean squared error")
  figure.legend(*first.get_legend_handles_labels(), loc="outside lower center", ncols=5)
  save_figure(figure, out / "incremental.png")
  header = ["Model", "Rule", "Error after 20 samples", f"After {SAMPLES}", "Sum of the changes"]
  print(markdown_table(header, rows))


if __name__ == "__main__":
  launch(main, 32, "Streams of samples.")
