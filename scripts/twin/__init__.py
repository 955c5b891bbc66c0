"""PyTorch twins of ftrain's models: the same maths, as plain functions of a dict of weights.

    model, weights = twin.load_checkpoint(Path("runs/fashion_flow/checkpoints/latest"))
    batch = {"noise": torch.randn(10, 1, 28, 28), "labels": torch.arange(10)}
    pictures = model.sample(weights, batch, Sampling(cfg=3, steps=30))

To add a model, write a class like `Model` in a file of its own and add it to MODELS.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml
from safetensors.torch import load_file

from twin.dit import Dit
from twin.flow_dit import FlowDit
from twin.image_gpt import ImageGpt
from twin.latent_dit import LatentDit
from twin.logistic import Logistic
from twin.mlp import Mlp
from twin.model import Model, Tensors

MODELS: dict[str, Callable[[dict[str, Any]], Model]] = {
    "dit": Dit,
    "flow_dit": FlowDit,
    "image_gpt": ImageGpt,
    "latent_dit": LatentDit,
    "logistic": Logistic,
    "mlp": Mlp,
}


def build(settings: dict[str, Any]) -> Model:
    """`settings` is the `model` section of a config, with no key left to its default."""
    return MODELS[settings["kind"]](settings)


def load_checkpoint(folder: Path, *, ema: bool = True) -> tuple[Model, Tensors]:
    """Like `ftrain sample`, it takes the averaged weights where there are any."""
    weights: Tensors = load_file(folder / "model.safetensors")
    if ema and (folder / "ema.safetensors").exists():
        weights |= load_file(folder / "ema.safetensors")
    return build(yaml.safe_load((folder / "config.yaml").read_text())["model"]), weights
