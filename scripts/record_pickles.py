"""Records what torch.save and pickle write, for the tests and as seeds for fuzzing.

    pip install torch numpy safetensors
    python scripts/record_pickles.py

Every file in tests/recorded/torch holds the same weights for one block of `mlp`, or is one that ftrain must refuse.
"""

import dataclasses
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

TESTS = Path(__file__).resolve().parent.parent / "tests"
TORCH, CIFAR, SEEDS = TESTS / "recorded/torch", TESTS / "recorded/cifar", TESTS / "fuzz/seeds/pickle"


@dataclasses.dataclass
class Config:
    width: int = 2**70
    rate: float = 0.5
    tags: frozenset[str] = frozenset({"a"})


class MakesFolder:
    """Python's own unpickler would make this folder."""

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return os.mkdir, ("made_by_the_pickle",)


def build_model() -> nn.Module:
    """Its weights are eighths, which every type holds exactly."""
    block = nn.ModuleDict({"up": nn.Linear(3, 6), "down": nn.Linear(6, 3)})
    model = nn.ModuleDict({"blocks": nn.ModuleList([block])})
    for parameter in model.parameters():
        parameter.data = torch.randint(-60, 60, parameter.shape) / 8
    return model


def as_views(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """All in one storage, at offsets: a matrix transposed, and a vector at every second element."""
    storage, views, offset = torch.zeros(100), {}, 5
    for name, value in weights.items():
        strides = (1, len(value)) if value.dim() == 2 else (2,)
        views[name] = storage.as_strided(value.shape, strides, offset).copy_(value)
        offset += value.numel() * strides[0]
    return views


def record_nested(weights: dict[str, Tensor]) -> None:
    """Under other keys and prefixes, and beside weights of zeros that fit too."""
    zeros = {name: torch.zeros_like(value) for name, value in weights.items()}
    others = {"vae.weight": torch.ones(2), "freqs": torch.ones(2, dtype=torch.complex64)}
    state = {f"model.{name}": value for name, value in weights.items()} | others
    torch.save({"epoch": 3, "state_dict": state}, TORCH / "lightning.ckpt")
    torch.save([{"states": {0: weights}}, 7], TORCH / "listed.pt")
    torch.save({"ema": zeros, "model": weights}, TORCH / "model_and_ema.pt")
    torch.save({"online": zeros, "ema": weights}, TORCH / "two_fit.pt")
    unread = {"freqs": others["freqs"], "scale": torch.ones(2).to(torch.float8_e4m3fn)}
    torch.save(weights | unread, TORCH / "unread.pt")
    save_file(weights | unread, TORCH / "unread.safetensors")
    for shard, names in enumerate((list(weights)[:1], list(weights)[1:]), 1):
        torch.save({name: weights[name] for name in names}, TORCH / f"pytorch_model-0000{shard}-of-00002.bin")


def record_weights() -> None:
    model = build_model()
    weights = model.state_dict()
    save_file(weights, TORCH / "expected.safetensors")
    torch.save(weights, TORCH / "plain.pth")
    torch.save(as_views(weights), TORCH / "views.pt")

    optimizer = torch.optim.AdamW(model.parameters(), lr=0)
    torch.stack([parameter.sum() for parameter in model.parameters()]).sum().backward()
    optimizer.step()
    others = {"optimizer": optimizer.state_dict(), "step": 7, "config": Config(), "other": MakesFolder()}
    torch.save({"model": weights, **others}, TORCH / "training.pt")

    types = (torch.bfloat16, torch.float16, torch.float64, torch.float32)
    wrapped = {
        "module._orig_mod." + name.replace(".0.", ".0._orig_mod.module."): nn.Parameter(value.to(dtype))
        for (name, value), dtype in zip(weights.items(), types, strict=True)
    }
    next(iter(wrapped.values())).is_offloaded = True
    torch.save({"state_dict": wrapped}, TORCH / "wrapped.ckpt", pickle_protocol=4)

    torch.save(weights, TORCH / "legacy.pt", _use_new_zipfile_serialization=False)
    torch.save(model, TORCH / "module.pt")
    torch.save({"generator": weights}, TORCH / "other_key.pt")
    torch.save({"sparse": torch.eye(2).to_sparse()}, TORCH / "sparse.pt")
    record_nested(weights)
    for name in ("views.pt", "training.pt", "wrapped.ckpt", "lightning.ckpt"):
        stem = Path(name).stem
        with zipfile.ZipFile(TORCH / name) as archive:
            (SEEDS / stem).write_bytes(archive.read(f"{stem}/data.pkl"))


def record_cifar() -> None:
    """Byte i of picture r is (7 * r + i) % 251."""
    data = ((7 * np.arange(2)[:, None] + np.arange(3072)) % 251).astype(np.uint8)
    for protocol, array in ((3, data), (4, np.asfortranarray(data)), (5, data)):
        batch = {b"batch_label": b"a batch", b"labels": [9, 3], b"data": array, b"filenames": [b"a.png", b"b.png"]}
        (CIFAR / f"protocol_{protocol}").write_bytes(pickle.dumps(batch, protocol))
        (SEEDS / f"array_{protocol}").write_bytes(pickle.dumps({"data": array[:, :5].copy("K")}, protocol))
    (CIFAR / "batches.meta").write_bytes(pickle.dumps({"label_names": [f"class {i}" for i in range(10)]}, 2))


if __name__ == "__main__":
    torch.manual_seed(0)
    for folder in (TORCH, CIFAR, SEEDS):
        folder.mkdir(parents=True, exist_ok=True)
    record_weights()
    record_cifar()
