"""The representation, generalisation and optimisation errors on noisy samples of sin(x)cos(2x)."""

import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxopt2 as jo
from experiments.launching import launch
from jaxopt2.approximation import three_errors
from jaxopt2.studies.figures import new_figure, save_figure
from jaxopt2.studies.tables import markdown_table

HIDDEN = (1, 2, 3, 5, 10)
SAMPLE_COUNTS = (10, 20, 40, 80)
estimate = functools.partial(
  three_errors,
  function=lambda x: jnp.sin(x) * jnp.cos(2 * x),
  domain=np.linspace(0, 2 * np.pi, 100),
  sample_counts=SAMPLE_COUNTS,
  noise=0.1,
)


def main(trials: int, seed: int, out: Path) -> None:
  errors = [
    jax.jit(functools.partial(estimate, network=jo.Network((1, units, 1)), draws=trials))(
      jax.random.key(seed)
    )
    for units in HIDDEN
  ]
  representation, *per_draw = map(np.array, zip(*errors, strict=True))
  generalisation, optimisation = np.median(per_draw, axis=-1).round(12)  # The rest is noise.

  figure, axes = new_figure(1, 3, size=(9.5, 3.4))
  axes[0].semilogy(HIDDEN, representation, "ko-")
  for panel, curves in zip(axes[1:], (generalisation, optimisation), strict=True):
    curves = np.where(curves > 0, curves, np.nan)
    panel.semilogy(HIDDEN, curves, "o-", label=[f"{n} samples" for n in SAMPLE_COUNTS])
  for panel, title in zip(axes, errors[0]._fields, strict=True):
    panel.set(title=title, xlabel="hidden units", xticks=HIDDEN)
  axes[0].set_ylabel("mean squared error")
  figure.legend(*axes[1].get_legend_handles_labels(), loc="outside lower center", ncols=4)
  save_figure(figure, out / "three_errors.png")

  print("With each sample count: generalisation / optimisation error\n")
  rows = [
    [units, f"{least:.2g}", *(f"{g:.2g} / {o:.2g}" for g, o in zip(*pairs, strict=True))]
    for units, least, *pairs in zip(
      HIDDEN, representation, generalisation, optimisation, strict=True
    )
  ]
  print(markdown_table(["Units", "Representation", *(f"{n} samples" for n in SAMPLE_COUNTS)], rows))


if __name__ == "__main__":
  launch(main, 8, "Sets of samples of each size.")
