"""Times a training step of ftrain beside its PyTorch twin, eager and compiled, on the CPU or on a GPU.

    pip install torch safetensors pyyaml
    python scripts/bench.py configs/celeba_flow.yaml 'data.shape=[3, 32, 32]' train.batch=8 model.layers=2

ftrain trains the config on synthetic data of that shape. The twin then takes the same weights, device, precision,
threads and batch, with fused AdamW. It is spared loading data and drawing noise, and never splits the batch or
recomputes, so choose a batch that fits. A figure is the mean step of the fastest of three rounds, after a warm-up.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import yaml
from torch import Tensor

import twin
from twin.model import Tensors
from twin.rival import draw_batch

WARM_UP, ROUNDS = 2, 3
PLAIN_RUN = [
    "data={kind: synthetic, val_path: null}",
    "optim={kind: adamw, lr: 1.0e-4, clip: 0, ema: 0, groups: []}",
    "schedule={warmup: 0, warmdown: 0}",
    "validate.every=0",
    "preview.every=0",
    "checkpoint.every=0",
]


def time_ftrain(command: list[str], run: Path, steps: int) -> float:
    """One more step follows the last round, since a GPU's steps overlap and the last of all looks short."""
    total = WARM_UP + ROUNDS * steps + 1
    job = subprocess.run([*command, f"run.dir={run}", f"train.steps={total}"], capture_output=True, text=True)
    if job.returncode != 0:
        sys.exit(job.stderr)
    for line in job.stderr.splitlines():
        if line.startswith(("model", "device", "memory", "ftrain: warning")):
            print(line)
    records = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    times: list[float] = [record["step_ms"] for record in records if "step_ms" in record][WARM_UP:]
    return min(sum(times[i * steps : (i + 1) * steps]) for i in range(ROUNDS)) / steps


def time_twin(loss_of: Callable[[], Tensor], weights: Tensors, bf16: bool, steps: int) -> float:
    device = torch.get_default_device().type
    optimizer = torch.optim.AdamW(weights.values(), lr=1e-4, fused=True)

    def mean_step(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            with torch.autocast(device, torch.bfloat16, enabled=bf16):
                loss = loss_of()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        loss.item()  # waits for the device
        return 1000 * (time.perf_counter() - start) / count

    mean_step(WARM_UP)
    return min(mean_step(steps) for _ in range(ROUNDS))


def compare(checkpoint: Path, ours: float, modes: list[str], steps: int, device: str | None) -> None:
    choices = json.loads((checkpoint / "checkpoint.json").read_text())["choices"]
    model, stored = twin.load_checkpoint(checkpoint)
    torch.set_num_threads(choices["threads"])
    torch.set_default_device(device or choices["device"])
    weights = {name: weight.to(torch.get_default_device()).requires_grad_() for name, weight in stored.items()}
    config = yaml.safe_load((checkpoint / "config.yaml").read_text())
    batch = draw_batch(config, config["train"]["batch"])

    def loss_of() -> Tensor:
        return model.loss(weights, batch)

    for mode in modes:
        function = torch.compile(loss_of) if mode == "compiled" else loss_of
        theirs = time_twin(function, weights, choices["precision"] == "bf16", steps)
        where = f"PyTorch {torch.__version__} on {torch.get_default_device().type}"
        print(f"{mode:8}{theirs:9.2f} ms a step, {theirs / ours:.2f} times ftrain's ({where})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("config")
    parser.add_argument("overrides", nargs="*", help="section.key=value, as ftrain takes them")
    parser.add_argument("--ftrain", default=os.environ.get("FTRAIN", "build/ftrain"))
    parser.add_argument("--steps", type=int, default=2, help="in a round (default 2)")
    parser.add_argument("--eager-only", action="store_true", help="leaves out torch.compile, which takes a while")
    parser.add_argument("--twin-device", help="for the twin, if not ftrain's")
    args = parser.parse_intermixed_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "run")
        ours = time_ftrain([args.ftrain, "train", args.config, *PLAIN_RUN, *args.overrides], run, args.steps)
        print(f"ftrain  {ours:9.2f} ms a step", flush=True)
        modes = ["eager"] if args.eager_only else ["eager", "compiled"]
        compare(run / "checkpoints/latest", ours, modes, args.steps, args.twin_device)


if __name__ == "__main__":
    main()
