"""Times a LoRA step of FLUX.1 on the CPU beside diffusers with PEFT, and compares ftrain's memory with its plan.

    pip install torch diffusers transformers peft sentencepiece protobuf
    python scripts/bench_lora.py

The transformer has one double and two single blocks of the real width, with random weights. Both sides train the
attention and MLP linears at rank 16 with AdamW and clipping, on one picture and 512 tokens of text. They take turns,
and the first step of each turn is not counted.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import peft
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

import random_flux
from bench_ranks import train
from bench_suite import print_head, print_row

RANK, TEXT_TOKENS, MIB = 16, 512, 2**20
TARGETS = r".*transformer_blocks\.\d+\.(attn\.(to_[qkv]|add_._proj|to_out\.0|to_add_out)|ff.*(proj|2)|proj_.*)"
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


def rival_step(transformer: nn.Module, optimizer: torch.optim.Optimizer, batch: dict[str, Tensor]) -> float:
    began = time.perf_counter()
    data = nn.functional.pixel_unshuffle(batch["latents"], 2).flatten(2).mT
    noise, share = torch.randn_like(data), torch.randn(1).sigmoid()
    grid = torch.cartesian_prod(torch.zeros(1), *(torch.arange(side / 2) for side in batch["latents"].shape[2:]))
    with torch.autocast("cpu", torch.bfloat16, enabled=transformer.dtype == torch.bfloat16):
        velocity = transformer(
            hidden_states=data.lerp(noise, share).to(transformer.dtype),
            encoder_hidden_states=batch["text"],
            pooled_projections=batch["pooled"],
            timestep=share,
            guidance=torch.ones(1),
            img_ids=grid,
            txt_ids=torch.zeros(TEXT_TOKENS, 3),
        ).sample
    nn.functional.mse_loss(velocity.float(), noise - data).backward()
    nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 1)
    optimizer.step()
    optimizer.zero_grad()
    return time.perf_counter() - began


def add_lora(transformer: nn.Module, precision: str) -> torch.optim.Optimizer:
    transformer.to(DTYPES[precision]).add_adapter(peft.LoraConfig(r=RANK, lora_alpha=RANK, target_modules=TARGETS))
    trained = [weights for weights in transformer.train().parameters() if weights.requires_grad]
    for weights in trained:
        weights.data = weights.data.float()
    return torch.optim.AdamW(trained, 1e-4)


def our_config(options: argparse.Namespace, folder: Path, recompute: str) -> dict[str, object]:
    return {
        "run": {"device": "cpu", "precision": options.precision, "threads": options.threads},
        "model": {"kind": "flux", "path": str(folder / "flux"), "storage": options.storage, "cond_dropout": 0},
        "lora": {"rank": RANK},
        "data": {"kind": "tensors", "path": str(folder / "data.safetensors")},
        "optim": {"lr": 1e-4, "clip": 1},
        "train": {"batch": 1, "steps": 1 + options.steps, "recompute": recompute},
        "checkpoint": {"every": 0},
        "preview": {"every": 0},
    }


def our_turn(options: argparse.Namespace, folder: Path, recompute: str) -> tuple[float, float]:
    """Returns a step's seconds, and the peak memory in MiB."""
    shutil.rmtree(folder / "run", ignore_errors=True)
    peak = train(options.ftrain, 1, our_config(options, folder, recompute), folder)
    steps = [json.loads(line) for line in (folder / "run/metrics.jsonl").read_text().splitlines()]
    return statistics.median(step["step_ms"] for step in steps[1:]) / 1000, peak


def race(options: argparse.Namespace, folder: Path) -> None:
    transformer = random_flux.transformer(heads=24, axes=(16, 56, 56), singles=2)
    random_flux.save(random_flux.pipeline(transformer, random_flux.small_autoencoder()), folder / "flux")
    batch = {
        "latents": random_flux.draw_noise(options.size, options.size),
        "text": torch.randn(1, TEXT_TOKENS, random_flux.T5_WIDTH),
        "pooled": torch.randn(1, random_flux.CLIP_WIDTH),
    }
    save_file(batch, folder / "data.safetensors")
    optimizer = add_lora(transformer, options.precision)
    print_head("Activation checkpointing", "ftrain", "diffusers", "Speed-up", "Planned", "Peak RSS", "Excess")
    for recompute in options.recompute:
        (
            transformer.enable_gradient_checkpointing
            if recompute == "block"
            else transformer.disable_gradient_checkpointing
        )()
        ours, theirs, peaks = [], [], []
        for _ in range(options.rounds):
            seconds, peak = our_turn(options, folder, recompute)
            ours.append(seconds)
            peaks.append(peak)
            theirs.append(
                statistics.median([rival_step(transformer, optimizer, batch) for _ in range(1 + options.steps)][1:])
            )
        plan = json.loads(subprocess.check_output([options.ftrain, "plan", folder / "config.yaml", "--json"]))
        assert plan["trained_parameters"] == sum(weights.numel() for weights in optimizer.param_groups[0]["params"])
        planned = (plan["memory"]["total"] + plan["host_bytes"]) / MIB
        print_row(
            recompute,
            f"{statistics.median(ours):.2f} s",
            f"{statistics.median(theirs):.2f} s",
            f"**{statistics.median(b / a for a, b in zip(ours, theirs, strict=True)):.2f}**",
            f"{planned:,.0f} MiB",
            f"{max(peaks):,.0f} MiB",
            f"{max(peaks) / planned - 1:.1%}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", type=int, default=512, help="of the picture, in pixels")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--precision", choices=DTYPES, default="fp32")
    parser.add_argument(
        "--storage", choices=["auto", "bf16", "fp8"], default="auto", help="ftrain's; the file has bf16"
    )
    parser.add_argument("--recompute", nargs="+", choices=["none", "block"], default=["none", "block"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=1, help="that are timed in a turn")
    parser.add_argument("--ftrain", default="build/ftrain")
    options = parser.parse_args()
    if min(options.rounds, options.threads, options.steps) < 1:
        parser.error("--rounds, --steps and --threads must be at least 1")
    torch.set_num_threads(options.threads)
    with tempfile.TemporaryDirectory() as folder:
        race(options, Path(folder))


if __name__ == "__main__":
    main()
