"""GAN steps beside PyTorch: the same networks, first weights, game, penalties and optimisers."""

from functools import partial
from typing import Any

import jax
import numpy as np
import optax

from experiments.benchmarks.harness import Job, Peer
from experiments.benchmarks.training import torch_device, torch_mlp
from jaxclf.gan import GAN, init_gan, train_gan

BATCH, PENALTY, RATE, LEAST_SPREAD, LEAK = 64, 0.25, 2e-4, 0.25, 0.1


def torch_networks(gan: GAN) -> tuple[Any, Any]:
    import torch
    from torch import nn

    if len(gan.shape) == 1:
        return torch_mlp(gan.generator), torch_mlp(gan.discriminator)
    decoder = gan.generator.decoder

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
    up = [torch_mlp(decoder.convolutions.stem), nn.Unflatten(1, (4, 4, -1)), first]
    for kernel, bias in zip(decoder.convolutions.kernels, decoder.convolutions.biases, strict=True):
        kernel = np.reshape(kernel, (len(kernel), 4, 4, -1)).transpose(0, 3, 1, 2)
        up += [leaky, layer(nn.ConvTranspose2d, kernel, bias)]
    down = [first]
    for kernel, bias in zip(gan.discriminator.kernels, gan.discriminator.biases, strict=True):
        kernel = np.reshape(kernel, (4, 4, -1, len(bias))).transpose(3, 2, 0, 1)
        down += [layer(nn.Conv2d, kernel, bias), leaky]
    down += [last, nn.Flatten(), torch_mlp(gan.discriminator.head)]
    parts = {name: torch_mlp(getattr(decoder, name)) for name in ("stem", "palette")}
    parts |= {"encoder": torch_mlp(gan.generator.encoder), "convolutions": nn.Sequential(*up, last)}
    return nn.ModuleDict(parts).to(torch_device()), nn.Sequential(*down).to(torch_device())


class TorchAutoencoder:
    """What the generator of images does with its `parts` in a step."""

    def __init__(self, parts: Any, images: Any) -> None:
        import torch

        self.parts, self.spread = parts, torch.tensor(LEAST_SPREAD, device=images.device)
        self.rows = images.flatten(1)
        self.norms = self.rows.square().sum(1, keepdim=True)
        self.usual = torch.cdist(self.rows, self.rows).fill_diagonal_(torch.inf).amin(1).mean()

    def encode(self, images: Any) -> Any:
        import torch

        colour = images.mean((1, 2), keepdim=True)
        structure = (images - colour).flatten(1)
        contrast = (structure.square().mean(1, keepdim=True) + 1e-4).sqrt()
        structure = structure * (4 / structure.shape[1] ** 0.5 / contrast)
        features = torch.cat([structure, colour.flatten(1), contrast.log() / 2 + 1], 1)
        return torch.rms_norm(self.parts.encoder(features), [self.parts.stem[0].in_features])

    def decode(self, codes: Any) -> Any:
        import torch
        from torch.nn.functional import leaky_relu

        parts = self.parts
        hidden = leaky_relu(parts.stem(torch.rms_norm(codes, codes.shape[1:])), 0.2)
        maps = parts.convolutions(hidden)
        palette = parts.palette(hidden).unflatten(1, (5, -1))
        pixels = torch.baddbmm(palette[:, -1:], maps.flatten(1, 2), palette[:, :-1])
        return pixels.unflatten(1, maps.shape[1:3])

    def __call__(self, real: Any, noise: Any) -> tuple[Any, Any]:
        """Samples, and the weighted reconstruction loss. It also adapts the spread."""
        import torch

        codes, noise, half = self.encode(real), noise[:, 1:], real[::2]
        fake = self.decode(codes.detach() + self.spread * noise).clamp(-1, 1)
        errors = self.decode(codes[::2] + LEAST_SPREAD * noise[::2]) - half
        errors = errors.masked_fill(torch.where(errors < 0, half <= -1, half >= 1), 0)
        edges = errors.diff(dim=1).abs().mean() + errors.diff(dim=2).abs().mean()
        with torch.no_grad():
            probes, sources = fake[:8].flatten(1), real[:8].flatten(1)
            squares = probes.square().sum(1) + (self.norms - 2 * self.rows @ probes.T).amin(0)
            squares = squares.clamp(min=0).minimum((probes - sources).square().sum(1))
            shortfall = 1 - squares.sqrt().mean() / self.usual
            self.spread = (self.spread * (0.01 * shortfall).exp()).clamp(LEAST_SPREAD, 3)
        return fake, 10 * (errors.abs().mean() + edges / 2)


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
        autoencoder = TorchAutoencoder(generator, rows) if len(shape) > 1 else None

        def descend(player: Any, loss: Any) -> None:
            player.zero_grad()
            loss.backward(inputs=player.param_groups[0]["params"])
            player.step()

        for _ in range(steps):
            real = rows[torch.randint(len(x), (BATCH,), device=device)]
            noise = torch.randn(BATCH, gan.latent, device=device)
            if autoencoder:
                fake, error = autoencoder(real, noise)
            else:
                rough, error = generator(noise), 0
                fake = torch.lerp(rough.clamp(-1, 1), rough, LEAK)
            both = torch.cat([real, fake.detach()])
            scores = judge(both.requires_grad_())
            (slopes,) = torch.autograd.grad(scores.sum(), both, create_graph=True)
            loss = softplus(-scores[:BATCH]).mean() + softplus(scores[BATCH:]).mean()
            descend(players[0], loss + PENALTY / 2 * slopes.square().sum() / BATCH)
            confusion = softplus(-judge(fake)).mean()
            descend(players[1], confusion + error)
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
