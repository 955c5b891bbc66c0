"""Measures the pretrained networks on the CPU, for the tables of docs/benchmarks.md.

    pip install torch diffusers transformers
    python scripts/bench_networks.py speed memory

speed   encoding, decoding and features, beside diffusers and transformers
memory  peak memory against the number of pictures that are encoded, and of a score of 50,000 against 50,000

Weights are random. The two sides take turns. PyTorch's time is for the network's calls alone, after a warm-up. ftrain's
is from files to files: how much longer its process takes for so many more pictures.
"""

import argparse
import copy
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import diffusers
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor

from bench_ranks import launch
from bench_suite import print_head, print_row

SIDE, PICTURES, DINOV2_BATCH = 256, 3, 16
CONFIG = """
model: {kind: dit, dim: 32, layers: 1, heads: 1, patch: 2}
train: {batch: 1, steps: 1}
preview: {every: 0}
"""

Work = Callable[[], object]


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.config = folder / "config.yaml"
        self.config.write_text(CONFIG)

    def ftrain(self, *arguments: object) -> float:
        """Runs with an empty cache, and returns the peak memory in MiB."""
        shutil.rmtree(self.folder / "cache", ignore_errors=True)
        keys = [f"data.cache={self.folder}/cache", "run.device=cpu", f"run.precision={self.options.precision}"]
        return launch([self.options.ftrain, *map(str, arguments), *keys, f"run.threads={self.options.threads}"], 1)

    def race(self, name: str, count: int, ours: Sequence[Work], rivals: Sequence[Work]) -> None:
        """Our second work has `count` more pictures than our first. A second rival has its channels last."""
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=self.options.precision == "bf16"):
            for work in (ours[0], *rivals):
                work()
            rounds = [[seconds(ours[1]) - seconds(ours[0]), *map(seconds, rivals)] for _ in range(self.options.rounds)]
        cells = []
        for side, times in enumerate(zip(*rounds, strict=True)):
            cells.append(f"{1000 * statistics.median(times) / count:,.0f} ms")
            if side > 0:
                cells.append(f"**{statistics.median(turns[side] / turns[0] for turns in rounds):.2f}**")
        print_row(name, *cells, *[""] * (5 - len(cells)))


def seconds(work: Work) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def autoencoder(folder: Path, widths: Sequence[int]) -> diffusers.AutoencoderKL:
    blocks = {
        "down_block_types": ["DownEncoderBlock2D"] * len(widths),
        "up_block_types": ["UpDecoderBlock2D"] * len(widths),
    }
    vae = diffusers.AutoencoderKL(**blocks, block_out_channels=widths, layers_per_block=2, sample_size=1024).eval()
    vae.save_pretrained(folder)
    return vae


def dinov2(folder: Path, width: int, layers: int, patch: int = 14) -> transformers.Dinov2Model:
    sizes = {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": width // 64}
    model = transformers.Dinov2Model(transformers.Dinov2Config(**sizes, patch_size=patch, image_size=37 * patch)).eval()
    model.save_pretrained(folder)
    return model


def noise(count: int, side: int) -> Tensor:
    return torch.randint(256, (count, 3, side, side), dtype=torch.uint8)


def write_pictures(folder: Path, pictures: Tensor) -> Path:
    folder.mkdir()
    for number, picture in enumerate(pictures):
        Image.fromarray(picture.permute(1, 2, 0).numpy()).save(folder / f"{number}.jpg")
    return folder


def each(network: Callable[[Tensor], object], inputs: Tensor, batch: int) -> None:
    for part in inputs.split(batch):
        network(part)


def race_vae(bench: Bench) -> None:
    folder, counts = bench.folder, (1, 1 + PICTURES)
    vae = autoencoder(folder / "vae", (128, 256, 512, 512))
    forms = [vae, copy.deepcopy(vae).to(memory_format=torch.channels_last)]
    sources = [write_pictures(folder / f"pictures_{count}", noise(count, SIDE)) for count in counts]
    data = [f"data={{kind: images, path: {source}, size: {SIDE}, vae: {folder}/vae}}" for source in sources]
    ours = [partial(bench.ftrain, "data", bench.config, keys) for keys in data]
    bench.race(
        "Encoding", PICTURES, ours, [partial(each, form.encode, noise(PICTURES, SIDE) / 255, 1) for form in forms]
    )

    bench.ftrain("train", bench.config, data[0], f"run.dir={folder}/run")
    ours = [
        partial(
            bench.ftrain,
            "sample",
            folder / "run",
            "--steps=1",
            "--force",
            f"--count={count}",
            f"--out={folder}/samples_{count}/",
        )
        for count in counts
    ]
    latents = torch.randn(PICTURES, 4, SIDE // 8, SIDE // 8)
    bench.race("Decoding", PICTURES, ours, [partial(each, form.decode, latents, 1) for form in forms])


def race_dinov2(bench: Bench, name: str, width: int, layers: int, count: int) -> None:
    folder = bench.folder / f"dinov2_{width}"
    model = dinov2(folder, width, layers)
    sides = [write_pictures(folder / str(size), noise(size, 224)) for size in (DINOV2_BATCH, DINOV2_BATCH + count)]
    ours = [partial(bench.ftrain, "score", side, sides[0], "--encoder", folder) for side in sides]
    bench.race(f"Features, {name}", count, ours, [partial(each, model, noise(count, 224) / 255, DINOV2_BATCH)])


def speed_table(bench: Bench) -> None:
    print_head("A picture's", "ftrain", "PyTorch", "Speed-up", "With `channels_last`", "Speed-up")
    if "vae" in bench.options.networks:
        race_vae(bench)
    if "dinov2" in bench.options.networks:
        race_dinov2(bench, "DINOv2 small", 384, 12, 96)
        race_dinov2(bench, "6 layers of DINOv2 large", 1024, 6, 64)


def memory_table(bench: Bench) -> None:
    folder = bench.folder
    print_head("Work", "Peak RSS")
    autoencoder(folder / "narrow", (32, 32))
    for count in (500, 5000, 50000):
        save_file({"images": noise(count, 16)}, folder / "a.safetensors")
        data = f"data={{kind: tensors, path: {folder}/a.safetensors, size: 16, vae: {folder}/narrow}}"
        print_row(f"Encoding {count:,} pictures", f"{bench.ftrain('data', bench.config, data):,.0f} MiB")
    dinov2(folder / "shallow", 1024, 1, patch=112)
    save_file({"images": noise(50000, 16)}, folder / "b.safetensors")
    peak = bench.ftrain("score", folder / "a.safetensors", folder / "b.safetensors", "--encoder", folder / "shallow")
    print_row("Scoring 50,000 against 50,000", f"{peak:,.0f} MiB")


def main() -> None:
    tables = {"speed": speed_table, "memory": memory_table}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument("--networks", nargs="+", choices=["vae", "dinov2"], default=["vae", "dinov2"], help="for speed")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--ftrain", default="build/ftrain")
    options = parser.parse_args()
    if min(options.rounds, options.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    for name in options.tables:
        with tempfile.TemporaryDirectory() as folder:
            tables[name](Bench(options, Path(folder)))


if __name__ == "__main__":
    main()
