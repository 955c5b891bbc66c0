"""Records what PyTorch computes, under tests/recorded/, so that the tests need no Python.

    pip install torch torchvision safetensors pyyaml
    python scripts/record.py [FOLDER...]

Each model has a folder there with config.yaml, and over it a config for each optimizer, such as adamw.yaml. This adds
the starting weights, the data, and for each optimizer the outcome: `loss` and `grad_norm` by step, the weights as
`model.*`, their averages as `ema.*`, and from a generative model the `samples` that the finished run gives for
inputs.safetensors. solvers/ has cases.yaml, and gets the samples of each case. By default all folders are recorded.
"""

import math
import sys
from pathlib import Path
from typing import Any

import torch
import yaml
from safetensors.torch import load_file, save_file
from torch import Tensor
from torchvision.transforms import functional as transforms

import twin
from twin.layers import pixels
from twin.model import Generative, Model, Sampling, Shapes, Tensors
from twin.training import train

RECORDED = Path(__file__).resolve().parent.parent / "tests/recorded"
ROWS = 12  # not a multiple of the configs' batch, so that a batch spans two epochs
SAMPLES = 3
NEAR_ONE = (".alpha", ".scale", ".lamb1", ".lambda1", "_norm.weight")

# The channels, height and width of a picture, and the side of the square that it is fitted to.
SQUARES = [(1, 218, 178, 32), (3, 17, 40, 6), (1, 28, 28, 32), (1, 5, 3, 8), (1, 9, 4, 4), (1, 4, 11, 4), (3, 7, 7, 1)]


def random_weights(shapes: Shapes) -> Tensors:
    """None is zero, since a layer that starts at zero hides faults in those before it."""
    weights = {}
    for name, shape in shapes.items():
        if len(shape) > 1:
            weights[name] = torch.randn(shape) / math.sqrt(math.prod(shape[1:]))
        else:
            weights[name] = 0.2 * torch.randn(shape) + (1 if name.endswith(NEAR_ONE) else 0)
    return weights


def samples_of(model: Generative, weights: Tensors, data: Tensors, inputs: Tensors, config: dict[str, Any]) -> Tensor:
    """On the scale of the training file, as ftrain writes them."""
    subject = next(data[name] for name in ("images", "latents", "indices") if name in data)
    samples = model.sample(weights, inputs, Sampling(subject.shape[1:], **config["sample"]))
    return (samples + 1) * 127.5 if subject.dtype == torch.uint8 else samples * config["data"].get("divide_by", 1)


def outcome_of(model: Model, start: Tensors, data: Tensors, inputs: Tensors, config: dict[str, Any]) -> Tensors:
    if "latents" in data:
        data = data | {"latents": data["latents"] / config["data"]["divide_by"]}
    outcome = train(model, start, data, config)
    record = {"loss": torch.tensor(outcome.losses), "grad_norm": torch.tensor(outcome.grad_norms)}
    if isinstance(model, Generative):
        record["samples"] = samples_of(model, outcome.ema or outcome.weights, data, inputs, config)
    record |= {f"model.{name}": weight for name, weight in outcome.weights.items()}
    return record | {f"ema.{name}": weight for name, weight in outcome.ema.items()}


def record_model(folder: Path) -> None:
    torch.manual_seed(0)
    shared = yaml.safe_load((folder / "config.yaml").read_text())
    model = twin.build(shared["model"])
    data = model.draw_batch(ROWS)
    start = random_weights(model.shapes(data))
    inputs = {name: rows for name, rows in model.draw_batch(SAMPLES).items() if name in ("noise", "cond", "labels")}
    files = {"data": data, "init": start}
    if isinstance(model, Generative):
        files["inputs"] = inputs
    for optimizer in sorted(path.stem for path in folder.glob("*.yaml") if path.stem != "config"):
        config = shared | yaml.safe_load((folder / f"{optimizer}.yaml").read_text())
        files[optimizer] = outcome_of(model, start, data, inputs, config)
    for name, tensors in files.items():
        save_file(tensors, folder / f"{name}.safetensors")


def record_solvers(folder: Path) -> None:
    """A case samples from the adamw run of a model's folder. Its guide is that run's starting weights."""
    torch.manual_seed(0)
    image, mask = torch.randint(256, (3, 4, 6), dtype=torch.uint8), torch.rand(1, 4, 6) < 0.5
    transforms.to_pil_image(image).save(folder / "image.png")
    transforms.to_pil_image(255 * mask.byte()).save(folder / "mask.png")
    record = {}
    for name, keys in yaml.safe_load((folder / "cases.yaml").read_text()).items():
        source = RECORDED / name.split("/")[0]
        config = yaml.safe_load((source / "config.yaml").read_text())
        data, start, inputs, run = (
            load_file(source / f"{stem}.safetensors") for stem in ("data", "init", "inputs", "adamw")
        )
        weights = {key: run.get(f"ema.{key}", run[f"model.{key}"]) for key in start}
        files = {"guide": start, "image": pixels(image), "mask": mask}
        config["sample"] |= {key: files.get(key, value) for key, value in keys.items()}
        model = twin.build(config["model"])
        assert isinstance(model, Generative)
        record[name] = samples_of(model, weights, data, inputs, config)
    save_file(record, folder / "samples.safetensors")


def record_resizing() -> None:
    torch.manual_seed(0)
    record: Tensors = {}
    for number, (*shape, side) in enumerate(SQUARES):
        before = torch.randint(256, shape, dtype=torch.uint8)
        fitted = transforms.center_crop(transforms.resize(transforms.to_pil_image(before), side), side)
        record |= {f"{number}.before": before, f"{number}.after": transforms.pil_to_tensor(fitted).contiguous()}
    save_file(record, RECORDED / "resize.safetensors")


def main() -> None:
    torch.set_num_threads(1)
    for name in sys.argv[1:] or [*twin.MODELS, "dit_recipes", "solvers", "resize"]:
        if name == "resize":
            record_resizing()
        else:
            (record_solvers if name == "solvers" else record_model)(RECORDED / name)


if __name__ == "__main__":
    main()
