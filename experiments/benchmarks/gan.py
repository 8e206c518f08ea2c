"""GAN steps beside PyTorch: the same networks, first weights, game, penalties and optimisers."""

from functools import partial
from typing import Any

import jax
import numpy as np
import optax

from experiments.benchmarks.harness import Job, Peer
from experiments.benchmarks.training import torch_device, torch_mlp
from jaxclf.gan import GAN, init_gan, train_gan

BATCH, PENALTY, RATE = 64, 0.25, 2e-4


def torch_networks(gan: GAN) -> tuple[Any, Any]:
    import torch
    from torch import nn

    if len(gan.shape) == 1:
        return torch_mlp(gan.generator), torch_mlp(gan.discriminator)

    def layer(kind: type, kernel: np.ndarray, bias: jax.Array) -> Any:
        channels = kernel.shape[1::-1] if kind is nn.Conv2d else kernel.shape[:2]
        made = kind(*channels, 4, stride=2, padding=1)
        weights = {"weight": kernel, "bias": bias}
        made.load_state_dict({name: torch.tensor(np.array(a)) for name, a in weights.items()})
        return made

    class Permute(nn.Module):
        def __init__(self, *axes: int) -> None:
            super().__init__()
            self.axes = axes

        def forward(self, images: Any) -> Any:
            return images.permute(self.axes)

    first, last, leaky = Permute(0, 3, 1, 2), Permute(0, 2, 3, 1), nn.LeakyReLU(0.2)
    up = [torch_mlp(gan.generator.stem), nn.Unflatten(1, (4, 4, -1)), first]
    for kernel, bias in zip(gan.generator.kernels, gan.generator.biases, strict=True):
        kernel = np.reshape(kernel, (len(kernel), 4, 4, -1)).transpose(0, 3, 1, 2)
        up += [leaky, layer(nn.ConvTranspose2d, kernel, bias)]
    down = [first]
    for kernel, bias in zip(gan.discriminator.kernels, gan.discriminator.biases, strict=True):
        kernel = np.reshape(kernel, (4, 4, -1, len(bias))).transpose(3, 2, 0, 1)
        down += [layer(nn.Conv2d, kernel, bias), leaky]
    down += [last, nn.Flatten(), torch_mlp(gan.discriminator.head)]
    return nn.Sequential(*up, last).to(torch_device()), nn.Sequential(*down).to(torch_device())


def gan_steps(shape: tuple[int, ...], steps: int) -> Job:
    """Cells of -1 and 1 need no scaling. The two draw other batches, so they agree on average."""
    x = np.random.default_rng(0).choice(np.float32([-1, 1]), (2048, *shape))
    key, adam = jax.random.key(0), optax.adam(RATE, b1=0.0, b2=0.99)
    gan = init_gan(key, shape=shape)

    def ours() -> jax.Array:
        options = {"generator_optimizer": adam, "discriminator_optimizer": adam, "progress": False}
        return train_gan(key, gan, x, steps=steps, r1=PENALTY, r2=PENALTY, **options).losses

    def pytorch() -> np.ndarray:
        import torch
        from torch.nn.functional import softplus

        torch.manual_seed(0)
        (generator, judge), device = torch_networks(gan), torch_device()
        players = [
            torch.optim.Adam(network.parameters(), RATE, (0.0, 0.99), fused=True)
            for network in (judge, generator)
        ]
        rows, history = torch.tensor(x, device=device), []
        average = [weights.detach().clone() for weights in generator.parameters()]

        def descend(player: Any, loss: Any) -> None:
            player.zero_grad()
            loss.backward(inputs=player.param_groups[0]["params"])
            player.step()

        for _ in range(steps):
            fake = generator(torch.randn(BATCH, gan.latent, device=device)).clamp(-1, 1)
            both = torch.cat([rows[torch.randint(len(x), (BATCH,), device=device)], fake.detach()])
            scores = judge(both.requires_grad_())
            (slopes,) = torch.autograd.grad(scores.sum(), both, create_graph=True)
            loss = softplus(-scores[:BATCH]).mean() + softplus(scores[BATCH:]).mean()
            descend(players[0], loss + PENALTY / 2 * slopes.square().sum() / BATCH)
            confusion = softplus(-judge(fake)).mean()
            descend(players[1], confusion)
            with torch.no_grad():
                torch._foreach_lerp_(average, list(generator.parameters()), 0.001)
                history.append(torch.stack([loss, confusion]))
        return torch.stack(history).cpu().numpy()

    def mean_losses(history: Any) -> np.ndarray:
        return np.mean(history, axis=0)

    return Job(ours, (Peer("PyTorch", "torch", pytorch),), mean_losses, tolerance=0.05)


JOBS = {
    "GAN, MLP, 64 columns, 500 steps": partial(gan_steps, (64,), 500),
    "GAN, convolutional, 32 x 32 x 3, 60 steps": partial(gan_steps, (32, 32, 3), 60),
}
