"""A feedforward network (van der Smagt's eq 1, with any number of layers)."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxopt2.methods.base import Scalar, check_range

Activation = Callable[[jax.Array], jax.Array]
Initialiser = Callable[[jax.Array, tuple[int, ...], Any], jax.Array]  # As in jax.nn.initializers.


class Layer(NamedTuple):
  weights: jax.Array  # (inputs, outputs)
  biases: jax.Array


def uniform(limit: Scalar = 1.0) -> Initialiser:
  """Draws from [-limit, limit]."""
  check_range("The range of the initial weights", limit, 0, closed="[")
  return lambda key, shape, dtype: jax.random.uniform(key, shape, dtype, -limit, limit)


@dataclasses.dataclass(frozen=True)
class Network:
  """A dense network. Its parameters are a list of `Layer`s.

  Attributes:
    sizes: Units in each layer, from inputs to outputs.
    activation: Of the hidden layers: one for all, or one each.
    output_activation: None is linear.
    initialiser: Draws the weights.
    bias_initialiser: Draws the biases. By default they are drawn as one more row of weights.
  """

  sizes: Sequence[int]
  activation: Activation | Sequence[Activation] = jax.nn.sigmoid
  output_activation: Activation | None = None
  initialiser: Initialiser = uniform()
  bias_initialiser: Initialiser | None = None

  def __post_init__(self) -> None:
    if len(self.sizes) < 2 or min(self.sizes) < 1:
      raise ValueError(f"sizes must list two or more positive layer widths; got {self.sizes}.")
    if not callable(self.activation) and len(self.activation) != len(self.sizes) - 2:
      raise ValueError(
        f"Give one activation, or one for each of {len(self.sizes) - 2} hidden layers."
      )

  def init(self, key: jax.Array, dtype: Any = float) -> list[Layer]:
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    layers = []
    for i, (inputs, outputs) in enumerate(itertools.pairwise(self.sizes)):
      layer_key = jax.random.fold_in(key, i)
      if self.bias_initialiser is None:
        drawn = self.initialiser(layer_key, (inputs + 1, outputs), dtype)
        layers.append(Layer(drawn[:-1], drawn[-1]))
      else:
        weight_key, bias_key = jax.random.split(layer_key)
        weights = self.initialiser(weight_key, (inputs, outputs), dtype)
        layers.append(Layer(weights, self.bias_initialiser(bias_key, (outputs,), dtype)))
    return layers

  def apply(self, params: Sequence[Layer], inputs: Any) -> jax.Array:
    """Maps inputs of shape (..., sizes[0]) to outputs of shape (..., sizes[-1])."""
    hidden = [self.activation] * (len(params) - 1) if callable(self.activation) else self.activation
    x = jnp.asarray(inputs, params[0].weights.dtype)
    for layer, activation in zip(params, [*hidden, self.output_activation], strict=True):
      x = x @ layer.weights + layer.biases
      x = x if activation is None else activation(x)
    return x
