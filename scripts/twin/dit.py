"""The standard diffusion transformer, with all of its options. Time runs from noise at 0 to data at 1."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from twin import philox
from twin.layers import linear, linear_shapes, pixels, turn
from twin.model import Sampling, Shapes, Tensors
from twin.solvers import Velocity, shifted, solve

PATCHES = "x_embedder.proj"
CLASSES = "y_embedder.embedding_table.weight"
EPSILON = 1e-6


def angles_of(positions: Tensor, count: int) -> Tensor:
    return torch.outer(positions, 10000 ** (-torch.arange(count) / count))


def grid_angles(rows: int, columns: int, count: int) -> tuple[Tensor, Tensor]:
    """Of each token's column, and of its row."""
    tokens = torch.arange(rows * columns)
    return angles_of((tokens % columns).float(), count), angles_of((tokens // columns).float(), count)


def noise_share(t: Tensor) -> Tensor:
    """As a network that predicts the data divides by it."""
    return (1 - t).clamp(min=0.05)[:, None, None, None]


class Dit:
    """With a number for `classes` its data is latents with labels, and with `auto` pictures with attributes. Where a
    batch lacks `t`, it is drawn."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = settings
        self.dim: int = settings["dim"]
        self.heads: int = settings["heads"]
        self.patch: int = settings["patch"]

    def draw_batch(self, count: int) -> Tensors:
        shape = (count, 3, 2 * self.patch, 3 * self.patch)
        if self.settings["classes"] == "auto":
            images = torch.randint(256, shape, dtype=torch.uint8)
            return {"images": images, "cond": torch.rand(count, 4).round(), "noise": torch.randn(shape)}
        return {
            "latents": torch.randint(-128, 128, shape, dtype=torch.int8),
            "labels": torch.randint(self.settings["classes"], (count,), dtype=torch.int16),
            "noise": torch.randn(shape),
            "t": torch.rand(count),
        }

    def block_shapes(self, index: int) -> Shapes:
        dim, hidden = self.dim, self.settings["expansion"] * self.dim
        shapes = linear_shapes("attn.qkv", dim, 3 * dim) | linear_shapes("attn.proj", dim, dim)
        if self.settings["mlp"] == "swiglu":
            hidden = (2 * hidden // 3 + 15) // 16 * 16
            shapes |= linear_shapes("mlp.w12", dim, 2 * hidden) | linear_shapes("mlp.w3", hidden, dim)
        else:
            shapes |= linear_shapes("mlp.fc1", dim, hidden) | linear_shapes("mlp.fc2", hidden, dim)
        if self.settings["qk_norm"]:
            shapes |= {f"attn.{name}_norm.weight": (dim // self.heads,) for name in "qk"}
        if self.settings["value_residual"] and index > 0:
            shapes |= {"attn.lambda1": (), "attn.lambda2": ()}
        shapes |= linear_shapes("adaLN_modulation.1", dim, 6 * dim)
        return {f"blocks.{index}.{name}": shape for name, shape in shapes.items()}

    def shapes(self, batch: Tensors) -> Shapes:
        dim, channels = self.dim, batch["noise"].shape[1]
        shapes: Shapes = {f"{PATCHES}.weight": (dim, channels, self.patch, self.patch), f"{PATCHES}.bias": (dim,)}
        shapes |= linear_shapes("t_embedder.mlp.0", 256, dim) | linear_shapes("t_embedder.mlp.2", dim, dim)
        if "cond" in batch:
            shapes |= linear_shapes("y_embedder.linear", batch["cond"].shape[1], dim)
        else:
            shapes[CLASSES] = (self.settings["classes"] + (self.settings["cond_dropout"] > 0), dim)
        for index in range(self.settings["layers"]):
            shapes |= self.block_shapes(index)
        if self.settings["token_drop"]:
            shapes |= {"mask_token": (1, 1, dim)} | linear_shapes("fusion_proj", 2 * dim, dim)
        shapes |= linear_shapes("final_layer.adaLN_modulation.1", dim, 2 * dim)
        outputs = channels * self.patch**2 * (1 + self.settings["learn_sigma"])
        return shapes | linear_shapes("final_layer.linear", dim, outputs)

    def adaptive_norm(self, x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
        norm = functional.rms_norm if self.settings["norm"] == "rms" else functional.layer_norm
        return torch.addcmul(shift, norm(x, (self.dim,), eps=EPSILON), 1 + scale)

    def attention(self, weights: Tensors, name: str, x: Tensor, context: Tensors) -> Tensor:
        """The context's `angles` and `values` are [batch, tokens, heads, width]."""
        q, k, v = linear(weights, f"{name}.qkv", x).unflatten(2, (3, self.heads, -1)).unbind(2)
        if self.settings["qk_norm"]:
            q = functional.rms_norm(q.float(), q.shape[3:], weights[f"{name}.q_norm.weight"], EPSILON)
            k = functional.rms_norm(k.float(), k.shape[3:], weights[f"{name}.k_norm.weight"], EPSILON)
        if self.settings["rope"]:
            q, k = turn(q, context["angles"]), turn(k, context["angles"])
        if "values" in context:
            v = weights[f"{name}.lambda1"] * v + weights[f"{name}.lambda2"] * context["values"]
        elif self.settings["value_residual"]:
            context["values"] = v
        y = functional.scaled_dot_product_attention(*(each.transpose(1, 2) for each in (q, k, v)))
        return linear(weights, f"{name}.proj", y.transpose(1, 2).flatten(2))

    def mlp(self, weights: Tensors, name: str, x: Tensor) -> Tensor:
        if self.settings["mlp"] == "swiglu":
            gate, hidden = linear(weights, f"{name}.w12", x).chunk(2, dim=2)
            return linear(weights, f"{name}.w3", functional.silu(gate) * hidden)
        return linear(weights, f"{name}.fc2", functional.gelu(linear(weights, f"{name}.fc1", x), approximate="tanh"))

    def blocks(self, weights: Tensors, indices: range, x: Tensor, condition: Tensor, context: Tensors) -> Tensor:
        for name in (f"blocks.{index}" for index in indices):
            shift, scale, gate, *rest = linear(weights, f"{name}.adaLN_modulation.1", condition).chunk(6, dim=2)
            x = x + gate * self.attention(weights, f"{name}.attn", self.adaptive_norm(x, shift, scale), context)
            shift, scale, gate = rest
            x = x + gate * self.mlp(weights, f"{name}.mlp", self.adaptive_norm(x, shift, scale))
        return x

    def body(self, weights: Tensors, x: Tensor, condition: Tensor, context: Tensors, ids: Tensor | None) -> Tensor:
        """With the samples' `ids`, the middle blocks see only the tokens that are drawn for them."""
        layers, drop = self.settings["layers"], self.settings["token_drop"]
        if not drop:
            return self.blocks(weights, range(layers), x, condition, context)
        early = self.blocks(weights, range(2), x, condition, context)
        batch, tokens = x.shape[:2]
        count = max(1, int((1 - drop) * tokens + 0.5))
        every = [list(range(tokens))] * batch
        seen = every if ids is None else [philox.chosen_tokens(0, sample, tokens, count) for sample in ids.tolist()]
        where = torch.arange(batch)[:, None], torch.tensor(seen)
        few = {name: each[where] for name, each in context.items()}
        deep = self.blocks(weights, range(2, layers - 2), early[where], condition, few)
        filled = weights["mask_token"].expand_as(early).index_put(where, deep)
        x = linear(weights, "fusion_proj", torch.cat([early, filled], dim=2)).float()
        return self.blocks(weights, range(layers - 2, layers), x, condition, context)

    def predict(self, weights: Tensors, x: Tensor, t: Tensor, given: Tensor, ids: Tensor | None = None) -> Tensor:
        phases = angles_of(t, 128)
        hidden = linear(weights, "t_embedder.mlp.0", torch.cat([phases.cos(), phases.sin()], dim=1))
        label = weights[CLASSES][given.long()] if CLASSES in weights else linear(weights, "y_embedder.linear", given)
        condition = functional.silu(linear(weights, "t_embedder.mlp.2", functional.silu(hidden)) + label)[:, None]

        grid = functional.conv2d(x, weights[f"{PATCHES}.weight"], weights[f"{PATCHES}.bias"], stride=self.patch)
        batch, _, rows, columns = grid.shape
        waves = [wave(each) for each in grid_angles(rows, columns, self.dim // 4) for wave in (torch.sin, torch.cos)]
        angles = torch.cat(grid_angles(rows, columns, self.dim // self.heads // 4), dim=1)
        context = {"angles": angles[:, None].expand(batch, -1, -1, -1)}
        tokens = self.body(weights, grid.flatten(2).mT + torch.cat(waves, dim=1), condition, context, ids)

        shift, scale = linear(weights, "final_layer.adaLN_modulation.1", condition).chunk(2, dim=2)
        out = linear(weights, "final_layer.linear", self.adaptive_norm(tokens, shift, scale))
        out = out.unflatten(2, (self.patch**2, -1))[..., : x.shape[1]]
        return functional.fold(out.permute(0, 3, 2, 1).flatten(1, 2), x.shape[2:], self.patch, stride=self.patch)

    def timesteps(self, ids: Tensor) -> Tensor:
        drawn = (philox.timestep(self.settings["t_dist"], 0, sample) for sample in ids.tolist())
        return torch.tensor([1 - shifted(1 - t, self.settings["t_shift"]) for t in drawn])

    def loss(self, weights: Tensors, batch: Tensors) -> Tensor:
        data = batch["latents"] if "latents" in batch else pixels(batch["images"])
        noise, t = batch["noise"], batch["t"] if "t" in batch else self.timesteps(batch["sample_ids"])
        given = batch["labels" if CLASSES in weights else "cond"]
        out = self.predict(weights, torch.lerp(noise, data, t[:, None, None, None]), t, given, batch.get("sample_ids"))
        error = (out - data) / noise_share(t) if self.settings["predict"] == "data" else out - (data - noise)
        return error.square().mean()

    def sample(self, weights: Tensors, batch: Tensors, how: Sampling) -> Tensor:
        def branch(own: Tensors, given: Tensor) -> Velocity:
            def velocity(x: Tensor, share: float) -> Tensor:
                t = torch.full((len(x),), 1 - share)
                out = self.predict(own, x, t, given)
                return (out - x) / noise_share(t) if self.settings["predict"] == "data" else out

            return velocity

        given = batch["labels" if CLASSES in weights else "cond"]
        null = torch.full_like(given, len(weights[CLASSES]) - 1 if CLASSES in weights else 0)
        weak = branch(how.guide, given) if how.guide else branch(weights, null)
        return solve(branch(weights, given), weak, batch["noise"], how)
