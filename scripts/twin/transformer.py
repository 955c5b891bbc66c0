"""The stack of blocks that image_gpt and latent_dit share."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from twin.layers import linear, linear_shapes, turn
from twin.model import Shapes, Tensors

ROPE_BASE = 100


def rms_norm(x: Tensor) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:])


class Cache:
    """The keys and values of every layer so far, for passes of one token at a time."""

    def __init__(self, length: int) -> None:
        self.length, self.position = length, 0
        self.kept: Tensors = {}

    def extend(self, name: str, new: Tensor) -> Tensor:
        if name not in self.kept:
            self.kept[name] = new.new_empty((*new.shape[:2], self.length, new.shape[3]))
        self.kept[name][:, :, self.position] = new[:, :, 0]
        return self.kept[name][:, :, : self.position + 1]


class Transformer:
    def __init__(self, settings: dict[str, Any], *, causal: bool) -> None:
        self.dim: int = settings["dim"]
        self.heads: int = settings["heads"]
        self.value_residual: bool = settings["value_residual"]
        self.causal = causal
        self.blocks = [f"transformer.h.{layer}" for layer in range(settings["layers"])]

    def shapes(self) -> Shapes:
        shapes: Shapes = {}
        for block in self.blocks:
            for part in ("c_q", "c_k", "c_v", "c_proj"):
                shapes |= linear_shapes(f"{block}.attn.{part}", self.dim, self.dim, bias=False)
            if self.value_residual:
                shapes |= {f"{block}.attn.lamb1": (), f"{block}.attn.lamb2": ()}
            shapes |= linear_shapes(f"{block}.mlp.c_fc", self.dim, 4 * self.dim, bias=False)
            shapes |= linear_shapes(f"{block}.mlp.c_proj", 4 * self.dim, self.dim, bias=False)
        return shapes

    def grid_angles(self, height: int, width: int) -> Tensor:
        """For each cell, row by row: half of a head's pairs turn back with its row, and half with its column."""
        quarter = self.dim // self.heads // 4
        cells = torch.cartesian_prod(torch.arange(height), torch.arange(width))
        return -(cells[:, :, None] * ROPE_BASE ** (-torch.arange(quarter) / quarter)).flatten(1)

    def heads_of(self, weights: Tensors, name: str, x: Tensor) -> Tensor:
        return linear(weights, name, x).unflatten(-1, (self.heads, -1)).movedim(2, 1)

    def __call__(self, weights: Tensors, embedded: Tensor, angles: Tensor, cache: Cache | None = None) -> Tensor:
        x, first_values = rms_norm(embedded), None
        for block in self.blocks:
            normed = rms_norm(x)
            q, k, v = (self.heads_of(weights, f"{block}.attn.c_{part}", normed) for part in "qkv")
            first_values = v if first_values is None else first_values
            if self.value_residual:
                v = weights[f"{block}.attn.lamb1"] * v + weights[f"{block}.attn.lamb2"] * first_values
            q, k = rms_norm(turn(q, angles)), rms_norm(turn(k, angles))
            if cache:
                k, v = cache.extend(f"{block}.keys", k), cache.extend(f"{block}.values", v)
            mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal and not cache)
            x = x + linear(weights, f"{block}.attn.c_proj", mixed.movedim(1, 2).flatten(2))
            hidden = linear(weights, f"{block}.mlp.c_fc", rms_norm(x)).relu() ** 2
            x = x + linear(weights, f"{block}.mlp.c_proj", hidden)
        return rms_norm(x)
