"""The diffusion transformer for latents. Time runs from data at 0 to noise at 1."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from twin.layers import linear, linear_shapes, pixels
from twin.model import Sampling, Shapes, Tensors
from twin.solvers import Velocity, solve
from twin.transformer import Transformer

PATCHES = "transformer.wte.patch_embedding"
CLASSES = "transformer.wte.class_embedding.weight"
COPIES = 8  # of the time's token, and of the class's


class LatentDit:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = settings
        self.dim: int = settings["dim"]
        self.patch: int = settings["patch"]
        self.transformer = Transformer(settings, causal=False)

    def draw_batch(self, count: int) -> Tensors:
        shape = (count, 3, 2 * self.patch, 3 * self.patch)
        return {
            "latents": torch.randint(-128, 128, shape, dtype=torch.int8),
            "labels": torch.randint(self.settings["classes"], (count,), dtype=torch.int16),
            "noise": torch.randn(shape),
            "t": torch.rand(count),
        }

    def shapes(self, batch: Tensors) -> Shapes:
        dim, channels = self.dim, batch["latents"].shape[1]
        shapes = self.transformer.shapes() | linear_shapes("lm_head", dim, channels * self.patch**2)
        shapes |= {f"{PATCHES}.weight": (dim, channels, self.patch, self.patch), f"{PATCHES}.bias": (dim,)}
        shapes[CLASSES] = (self.settings["classes"] + (self.settings["cond_dropout"] > 0), dim)
        return shapes | linear_shapes("time_mlp.0", dim, dim) | linear_shapes("time_mlp.2", dim, dim)

    def time_token(self, weights: Tensors, t: Tensor) -> Tensor:
        half = self.dim // 2
        phases = torch.outer(1000 * t.double(), 10000 ** (-torch.arange(half).double() / half))
        waves = torch.cat([phases.cos(), phases.sin()], dim=1).float()
        return linear(weights, "time_mlp.2", functional.silu(linear(weights, "time_mlp.0", waves)))

    def velocity(self, weights: Tensors, x: Tensor, t: Tensor, labels: Tensor) -> Tensor:
        """The tokens of the time and the class come before the patches, and are not turned."""
        grid = functional.conv2d(x, weights[f"{PATCHES}.weight"], weights[f"{PATCHES}.bias"], stride=self.patch)
        leading = torch.stack([self.time_token(weights, t), weights[CLASSES][labels.long()]], dim=1)
        tokens = torch.cat([leading.repeat_interleave(COPIES, dim=1), grid.flatten(2).mT], dim=1)
        angles = functional.pad(self.transformer.grid_angles(*grid.shape[2:]), (0, 0, 2 * COPIES, 0))
        out = linear(weights, "lm_head", self.transformer(weights, tokens, angles)[:, 2 * COPIES :])
        return functional.fold(out.mT, x.shape[2:], self.patch, stride=self.patch)

    def loss(self, weights: Tensors, batch: Tensors) -> Tensor:
        data = batch["latents"] if "latents" in batch else pixels(batch["images"])
        noise, t = batch["noise"], batch["t"]
        between = torch.lerp(data, noise, t[:, None, None, None])
        return (self.velocity(weights, between, t, batch["labels"]) - (data - noise)).square().mean()

    def sample(self, weights: Tensors, batch: Tensors, how: Sampling) -> Tensor:
        """Guidance takes the table's last row for the null class."""

        def branch(own: Tensors, labels: Tensor) -> Velocity:
            return lambda x, share: self.velocity(own, x, torch.full((len(x),), share), labels)

        labels = batch["labels"]
        null = torch.full_like(labels, len(weights[CLASSES]) - 1)
        weak = branch(how.guide, labels) if how.guide else branch(weights, null)
        return solve(branch(weights, labels), weak, batch["noise"], how)
