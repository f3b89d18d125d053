"""Train a torch model with Optax, and load the result back into torch.

python examples/train_with_optax.py
"""

import jax
import numpy as np
import optax
import torch
from torch import nn

import aten_xla


def spirals(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Points on two interleaved spirals, and the spiral that each lies on."""
    random = np.random.default_rng(seed)
    labels, radius = random.integers(2, size=count), random.uniform(0.2, 1, count)
    angle = 5 * radius + np.pi * labels + random.normal(0, 0.2, count)
    points = radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], 1)
    return points.astype(np.float32), labels.astype(np.int32)


def main(steps: int = 300) -> float:
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(2, 64),
        nn.BatchNorm1d(64),
        nn.GELU(),
        nn.Dropout(0.1),
        nn.Linear(64, 64),
        nn.GELU(),
        nn.Linear(64, 2),
    )
    fn, params = aten_xla.to_jax(model, (torch.zeros(128, 2),))

    # Batch norm's statistics are state: the model updates them, and the optimizer must not.
    state = {name: array for name, array in params.items() if name in fn.buffers}
    weights = {name: array for name, array in params.items() if name not in fn.buffers}
    optimizer = optax.adam(1e-2)

    def loss_of(weights, state, points, labels, key):
        logits, updates = fn(weights | state, points, key=key)
        loss = optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
        return loss, state | updates

    @jax.jit
    def step(weights, state, moments, points, labels, key):
        gradient_of = jax.value_and_grad(loss_of, has_aux=True)
        (loss, state), gradients = gradient_of(weights, state, points, labels, key)
        changes, moments = optimizer.update(gradients, moments)
        return optax.apply_updates(weights, changes), state, moments, loss

    moments = optimizer.init(weights)
    for number, key in enumerate(jax.random.split(jax.random.key(0), steps)):
        weights, state, moments, loss = step(weights, state, moments, *spirals(128, number), key)
        if number % 100 == 0:
            print(f"step {number}: loss {loss:.3f}")

    trained = {name: torch.tensor(np.asarray(array)) for name, array in (weights | state).items()}
    model.load_state_dict(trained)
    points, labels = map(torch.from_numpy, spirals(1000, steps))
    accuracy = (model.eval()(points).argmax(1) == labels).float().mean().item()
    print(f"accuracy in torch, on new points: {accuracy:.1%}")
    return accuracy


if __name__ == "__main__":
    main()
