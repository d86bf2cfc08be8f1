"""An Equinox network separates two spirals: by `minimise`, and in an optax training loop.

Run: python -m examples.equinox_model
"""

import equinox as eqx
import jax
import numpy as np
import optax

import jaxopt2 as jo


def spirals(count):
  turn, labels = np.linspace(1, 3 * np.pi, count), np.arange(count) % 2
  radius = (2 * labels - 1) * turn / 5
  return np.float32([radius * np.cos(turn), radius * np.sin(turn)]).T, labels


def main():
  points, labels = spirals(200)
  model = eqx.nn.MLP(2, "scalar", 24, 2, jax.nn.tanh, dtype=np.float32, key=jax.random.key(0))
  weights, rest = eqx.partition(model, eqx.is_inexact_array)  # Only arrays can be minimised over.
  logits = lambda weights, points: jax.vmap(eqx.combine(weights, rest))(points)
  loss = lambda weights: optax.sigmoid_binary_cross_entropy(logits(weights, points), labels).mean()

  adam_then_lbfgs = jo.sequence(jo.from_optax(optax.adam(0.01)), jo.lbfgs(), after=100)
  solved = jo.minimise(loss, weights, method=adam_then_lbfgs, target=1e-3).params

  optimiser = jo.as_optax(jo.lbfgs())  # In place of optax.lbfgs().

  @jax.jit
  def step(weights, state):
    value, grad = optax.value_and_grad_from_state(loss)(weights, state=state)
    updates, state = optimiser.update(grad, state, weights, value=value, grad=grad, value_fn=loss)
    return optax.apply_updates(weights, updates), state

  state = optimiser.init(weights)
  while state.value > 1e-3 and state.count < 2_000:
    weights, state = step(weights, state)

  unseen, truth = spirals(1_001)
  accuracies = [np.mean((logits(w, unseen) > 0) == truth) for w in (solved, weights)]
  print("Accuracy on unseen points: {:.1%} by minimise, {:.1%} by as_optax".format(*accuracies))
  return accuracies


if __name__ == "__main__":
  main()
