"""The dit with REPA's term in its loss, and the DINOv2 that transformers has, as ftrain uses it."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from twin import philox
from twin.dit import Dit
from twin.layers import linear, linear_shapes
from twin.model import Shapes, Tensors

HIDDEN = 2048
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def dinov2_tokens(dino: nn.Module, images: Tensor) -> Tensor:
    """After the last norm, for RGB in [0, 1]. Positions are resized as DINOv2's own code does, with its added tenth."""
    images = (images - torch.tensor(MEAN)[:, None, None]) / torch.tensor(DEVIATION)[:, None, None]
    patches = dino.embeddings.patch_embeddings.projection(images)
    table, side = dino.embeddings.position_embeddings, dino.config.image_size // dino.config.patch_size
    scales = [(count + 0.1) / side for count in patches.shape[2:]]
    grid = functional.interpolate(table[:, 1:].mT.unflatten(2, (side, side)), scale_factor=scales, mode="bicubic")
    first = (dino.embeddings.cls_token + table[:, :1]).expand(len(images), -1, -1)
    return dino.layernorm(dino.encoder(torch.cat([first, (patches + grid).flatten(2).mT], 1)).last_hidden_state)


class AlignedDit(Dit):
    """Its data is pictures. `layer` and `weight` are the keys under `align`."""

    def __init__(self, settings: dict[str, Any], dino: nn.Module, layer: int, weight: float) -> None:
        super().__init__(settings)
        self.dino, self.layer, self.weight = dino, layer, weight
        self.stream = self.align_loss = torch.empty(0)

    def projector_shapes(self) -> Shapes:
        widths = {0: (self.dim, HIDDEN), 2: (HIDDEN, HIDDEN), 4: (HIDDEN, self.dino.config.hidden_size)}
        return {
            name: shape
            for i, (a, b) in widths.items()
            for name, shape in linear_shapes(f"projectors.0.{i}", a, b).items()
        }

    def blocks(self, weights: Tensors, indices: range, x: Tensor, condition: Tensor, context: Tensors) -> Tensor:
        for index in indices:
            x = super().blocks(weights, range(index, index + 1), x, condition, context)
            if index + 1 == self.layer:
                self.stream = x
        return x

    def targets(self, batch: Tensors) -> Tensor:
        """For the tokens that the aligned layer saw."""
        size = [side // self.patch * self.dino.config.patch_size for side in batch["images"].shape[2:]]
        with torch.no_grad():
            tokens = dinov2_tokens(self.dino, functional.interpolate(batch["images"] / 255, size, mode="bicubic"))[
                :, 1:
            ]
        total, seen = tokens.shape[1], self.stream.shape[1]
        if seen == total:
            return tokens
        chosen = [philox.chosen_tokens(0, sample, total, seen) for sample in batch["sample_ids"].tolist()]
        return tokens[torch.arange(len(tokens))[:, None], torch.tensor(chosen)]

    def loss(self, weights: Tensors, batch: Tensors) -> Tensor:
        denoising = super().loss(weights, batch)
        x = functional.silu(linear(weights, "projectors.0.0", self.stream))
        x = linear(weights, "projectors.0.4", functional.silu(linear(weights, "projectors.0.2", x)))
        self.align_loss = -functional.cosine_similarity(x, self.targets(batch), dim=2).mean()
        return denoising + self.weight * self.align_loss
