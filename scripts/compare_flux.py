"""Compares parts of FLUX.1 with diffusers and transformers, at sizes that `make test` has no time for.

    pip install torch diffusers 'transformers>=5' sentencepiece protobuf
    make build/ftrain build/tests/print_encoding
    python scripts/compare_flux.py t5 blocks vae

t5      the T5 encoder, on the weights of google/flan-t5-small, which it downloads
blocks  one double and one single block at the real width, for one step at 1024 x 1024; the median of three turns
vae     the decoder at its real channel counts, at 256 x 256

All is in fp32 on one thread. Times are user time: ftrain's whole process, but only diffusers' own call.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import huggingface_hub
import numpy
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import Tensor

import random_flux
from compare_tokenizers import PROMPTS

SETTINGS = ("run.device=cpu", "run.precision=fp32", "run.threads=1")
TOLERANCE = 1e-4
BLOCK_ROUNDS = 3


def distance(got: Tensor, wanted: Tensor) -> float:
    return float((got - wanted).norm() / wanted.norm())


def compare_t5(build: Path, folder: Path) -> bool:
    files = ["*.json", "model.safetensors", "spiece.model"]
    source = Path(huggingface_hub.snapshot_download("google/flan-t5-small", allow_patterns=files))
    encoder = transformers.T5EncoderModel.from_pretrained(source).eval()
    shutil.copytree(random_flux.RECORDED, folder, ignore=shutil.ignore_patterns("*_2"), dirs_exist_ok=True)
    for part in ("text_encoder_2", "tokenizer_2"):
        (folder / part).symlink_to(source)
    config = folder / "transformer/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"joint_attention_dim": encoder.config.d_model}))

    tokenizer = transformers.T5Tokenizer.from_pretrained(source)
    prompts = [*filter(None, PROMPTS[:12]), " ".join([random_flux.PROMPT] * 30)]
    worst = 0.0
    for prompt in prompts:
        ids = tokenizer(prompt, padding="max_length", max_length=256, truncation=True, return_tensors="pt").input_ids
        with torch.no_grad():
            wanted = encoder(ids).last_hidden_state.flatten()
        command = [str(build / "tests/print_encoding"), str(folder), "--prompt", prompt, *SETTINGS]
        printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        worst = max(distance(torch.frombuffer(bytearray(printed), dtype=torch.float32), wanted), worst)
    print(f"t5: on {len(prompts)} prompts the largest relative error is {worst:.1e}")
    return worst <= TOLERANCE


def time_ftrain(build: Path, folder: Path, noise: Tensor, out: Path) -> float:
    save_file({"noise": noise}, folder / "noise.safetensors")
    flags = ["--size", random_flux.CELL * noise.shape[-1], "--steps", 1, "--inputs", folder / "noise.safetensors"]
    out.unlink(missing_ok=True)
    command = [build / "ftrain", "sample", folder, "--prompt", random_flux.PROMPT, *flags, "--out", out, *SETTINGS]
    before = os.times().children_user
    subprocess.run(list(map(str, command)), stdout=subprocess.DEVNULL, check=True)
    return os.times().children_user - before


def compare_blocks(build: Path, folder: Path) -> bool:
    denoiser = random_flux.transformer(heads=24, axes=(16, 56, 56), singles=1)
    made = random_flux.pipeline(denoiser, random_flux.small_autoencoder())
    random_flux.save(made, folder)
    noise = random_flux.draw_noise(1024, 1024)
    ours, theirs = [], []
    for _ in range(BLOCK_ROUNDS):
        ours.append(time_ftrain(build, folder, noise, folder / "got.safetensors"))
        before = os.times().user
        wanted = random_flux.denoise(made, noise, steps=1)
        theirs.append(os.times().user - before)
    speed_up = statistics.median(their / our for our, their in zip(ours, theirs, strict=True))
    error = distance(load_file(folder / "got.safetensors")["samples"] - noise, wanted - noise)
    print(
        f"blocks: the velocity's relative error is {error:.1e}; ftrain took {statistics.median(ours):.1f} s, "
        f"diffusers {statistics.median(theirs):.1f} s, a speed-up of {speed_up:.2f}"
    )
    return error <= TOLERANCE


def compare_vae(build: Path, folder: Path) -> bool:
    vae = random_flux.autoencoder((128, 256, 512, 512), groups=32, layers=2, tile=1024)
    made = random_flux.pipeline(random_flux.small_transformer(), vae)
    random_flux.save(made, folder)
    noise = random_flux.draw_noise(256, 256)
    ours = time_ftrain(build, folder, noise, folder / "got.png")
    latents = random_flux.denoise(made, noise, steps=1)
    before = os.times().user
    random_flux.decode(made, latents, folder / "wanted.png")
    theirs = os.times().user - before
    got, wanted = (numpy.asarray(Image.open(folder / name), dtype=int) for name in ("got.png", "wanted.png"))
    apart = numpy.abs(got - wanted)
    print(
        f"vae: {numpy.count_nonzero(apart)} of {apart.size} values differ, by at most {apart.max()} of 255; "
        f"ftrain took {ours:.1f} s, diffusers {theirs:.1f} s"
    )
    return bool(apart.max() <= 1)


PARTS = {"t5": compare_t5, "blocks": compare_blocks, "vae": compare_vae}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--build", type=Path, default=Path("build"), help="where make put the programs")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    results = []
    for part in arguments.parts:
        with tempfile.TemporaryDirectory() as folder:
            results.append(PARTS[part](arguments.build, Path(folder)))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
