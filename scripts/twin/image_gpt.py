"""The autoregressive transformer over a grid of tokens."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from twin.layers import linear
from twin.model import Sampling, Shapes, Tensors
from twin.transformer import Cache, Transformer

TABLE = "transformer.wte.weight"


def pick(logits: Tensor, how: Sampling) -> Tensor:
    """The draws are PyTorch's, so only a greedy choice can equal ftrain's."""
    if how.temperature == 0:
        return logits.argmax(-1, keepdim=True)
    if 0 < how.top_k < logits.shape[-1]:
        logits = logits.where(logits >= logits.topk(how.top_k).values[:, -1:], -math.inf)
    return (logits / how.temperature).softmax(-1).multinomial(1)


class ImageGpt:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = settings
        self.vocab: int = settings["vocab"]
        offset = settings["class_offset"]
        self.class_offset: int = offset if isinstance(offset, int) else self.vocab
        self.transformer = Transformer(settings, causal=True)

    def draw_batch(self, count: int) -> Tensors:
        return {
            "indices": torch.randint(self.vocab, (count, 3, 4)).to(torch.int16),
            "labels": torch.randint(self.settings["classes"], (count,), dtype=torch.int16),
        }

    def shapes(self, batch: Tensors) -> Shapes:
        dim, rows = self.transformer.dim, self.vocab + self.settings["classes"] + (self.settings["cond_dropout"] > 0)
        return self.transformer.shapes() | {TABLE: (rows, dim), "lm_head.weight": (self.vocab, dim)}

    def logits(self, weights: Tensors, labels: Tensor, tokens: Tensor, grid: tuple[int, ...]) -> Tensor:
        """For the token after the class, and after each of `tokens`. The class is also added to every position."""
        embedded = weights[TABLE][torch.column_stack([self.class_offset + labels.long(), tokens])]
        angles = self.transformer.grid_angles(*grid)[: embedded.shape[1]]
        return linear(weights, "lm_head", self.transformer(weights, embedded + embedded[:, :1], angles))

    def loss(self, weights: Tensors, batch: Tensors) -> Tensor:
        stored = batch["indices"]
        tokens = stored.flatten(1).long() % 2**16 if stored.dtype == torch.int16 else stored.flatten(1).long()
        logits = self.logits(weights, batch["labels"], tokens[:, :-1], stored.shape[1:])
        return functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())

    def sample(self, weights: Tensors, batch: Tensors, how: Sampling) -> Tensor:
        """With guidance, the second half of every pass has the null class."""
        labels, angles = batch["labels"].long(), self.transformer.grid_angles(*how.shape)
        if how.cfg != 1:
            labels = torch.cat([labels, torch.full_like(labels, len(weights[TABLE]) - self.vocab - 1)])
        embedded = of_class = weights[TABLE][self.class_offset + labels[:, None]]
        cache, tokens = Cache(len(angles)), []
        for position in range(len(angles)):
            cache.position = position
            last = self.transformer(weights, embedded + of_class, angles[position : position + 1], cache)
            logits = linear(weights, "lm_head", last[:, 0]).float()
            if how.cfg != 1:
                guided, free = logits.chunk(2)
                logits = torch.lerp(free, guided, how.cfg)
            tokens.append(pick(logits, how))
            embedded = weights[TABLE][tokens[-1].repeat(1 if how.cfg == 1 else 2, 1)]
        return torch.cat(tokens, dim=1).unflatten(1, how.shape).int()
