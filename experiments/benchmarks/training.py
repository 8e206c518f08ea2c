"""Minibatch training beside PyTorch: the same network, first weights, loss and optimiser."""

from functools import cache
from typing import Any

import jax
import numpy as np
import optax

from experiments.benchmarks.harness import Job, Peer, on_device
from experiments.benchmarks.logistic import correlated_rows
from jaxclf import losses, scorers, training

STEPS, BATCH = 1000, 256


def torch_device() -> str:
    return "cuda" if jax.default_backend() == "gpu" else "cpu"


def torch_mlp(model: scorers.MLP) -> Any:
    import torch

    layers = []
    for weights, biases in zip(model.weights, model.biases, strict=True):
        weights = torch.tensor(np.asarray(weights).reshape(len(weights), -1).T.copy())
        layer = torch.nn.Linear(*weights.shape[::-1])
        layer.load_state_dict({"weight": weights, "bias": torch.tensor(np.ravel(biases))})
        layers += [
            layer,
            torch.nn.LeakyReLU(0.2) if model.activation == "leaky_relu" else torch.nn.ReLU(),
        ]
    return torch.nn.Sequential(*layers[:-1]).to(torch_device())


def mlp_steps() -> Job:
    x, labels = correlated_rows(200 * BATCH, 32)
    key, adam = jax.random.key(0), optax.adam(1e-3)
    model = scorers.init_mlp(key, inputs=32, hidden=(64, 64))
    data = on_device(x, labels)

    def ours() -> jax.Array:
        options = {"optimizer": adam, "steps": STEPS, "batch_size": BATCH, "progress": False}
        return training.train(key, model, *data, loss=losses.logistic_loss, **options).losses

    @cache
    def tensors() -> list:
        import torch

        return [torch.tensor(a, dtype=torch.float32, device=torch_device()) for a in (x, labels)]

    def pytorch() -> np.ndarray:
        import torch

        torch.manual_seed(0)
        network, history = torch_mlp(model), []
        optimizer = torch.optim.Adam(network.parameters(), 1e-3, fused=True)
        rows, targets = tensors()
        while len(history) < STEPS:
            for batch in torch.randperm(len(x), device=rows.device).split(BATCH):
                scores = network(rows[batch])[:, 0]
                loss = torch.nn.functional.binary_cross_entropy_with_logits(scores, targets[batch])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                history.append(loss.detach())
        return torch.stack(history).cpu().numpy()

    def last_epoch_loss(history: Any) -> float:
        return np.mean(history[-200:])

    return Job(ours, (Peer("PyTorch", "torch", pytorch),), last_epoch_loss, tolerance=5e-3)


JOBS = {"MLP, 1,000 steps of 256 rows": mlp_steps}
