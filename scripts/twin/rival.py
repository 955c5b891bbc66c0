"""A twin in a process of its own, which takes timed turns at what ftrain has just done, and knows its peak memory."""

import json
import multiprocessing
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import Tensor, distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

import twin
from twin.model import Generative, Model, Sampling, Tensors


@dataclass
class Job:
    """The model, weights, batch, precision and threads are the checkpoint's."""

    checkpoint: Path
    compiled: bool = False
    samples: int = 0  # to draw in a turn; with 0, a turn is a training step
    parallel: str = ""  # "ddp" or "fsdp", over gloo
    ranks: int = 1


class Objective(torch.nn.Module):  # type: ignore[misc]
    """DDP and FSDP need a module. FSDP treats this one as a single unit, so it gathers only once a step."""

    def __init__(self, model: Model, weights: Tensors) -> None:
        super().__init__()
        self.model, self.names = model, list(weights)
        for index, weight in enumerate(weights.values()):
            self.register_parameter(f"weight_{index}", torch.nn.Parameter(weight.clone()))

    def forward(self, batch: Tensors) -> Tensor:
        return self.model.loss({name: getattr(self, f"weight_{i}") for i, name in enumerate(self.names)}, batch)


def draw_batch(config: dict[str, Any], count: int) -> Tensors:
    """The columns of every model; each takes those that it knows."""
    shape = (count, *config["data"]["shape"])
    batch = {name: torch.randn(shape) for name in ("images", "noise", "inputs", "targets")}
    indices = torch.randint(config["model"].get("vocab", 1), shape)
    return batch | {"indices": indices, "labels": torch.zeros(count, dtype=torch.long), "t": torch.rand(count)}


def training_turn(job: Job, config: dict[str, Any], bf16: bool) -> Callable[[], object]:
    module = Objective(*twin.load_checkpoint(job.checkpoint))
    batch = draw_batch(config, config["train"]["batch"] // job.ranks)
    if job.parallel == "ddp":
        module = torch.nn.parallel.DistributedDataParallel(module, gradient_as_bucket_view=True)
    elif job.parallel == "fsdp":
        policy = MixedPrecisionPolicy(torch.bfloat16 if bf16 else None, torch.float32, cast_forward_inputs=False)
        fully_shard(module, mesh=init_device_mesh("cpu", (job.ranks,)), mp_policy=policy)
    optimizer = torch.optim.AdamW(module.parameters(), lr=1e-4, fused=True)
    loss_of = torch.compile(module) if job.compiled else module

    def step() -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            loss = loss_of(batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def sampling_turn(job: Job, config: dict[str, Any], bf16: bool) -> Callable[[], object]:
    model, weights = twin.load_checkpoint(job.checkpoint)
    assert isinstance(model, Generative)
    batch, keys = draw_batch(config, job.samples), config["sample"]
    how = Sampling(tuple(config["data"]["shape"]), keys["cfg"], keys["steps"], keys["temperature"], keys["top_k"])
    # Weights that are rounded once spare autocast from doing so in every pass.
    weights = {name: weight.bfloat16() if bf16 and weight.ndim > 1 else weight for name, weight in weights.items()}

    def sample() -> Tensor:
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            return model.sample(weights, batch, how)

    return sample


def peak_bytes() -> int:
    """Unlike getrusage's figure, this one owes nothing to the parent process."""
    return next(1024 * int(line.split()[1]) for line in Path("/proc/self/status").open() if line.startswith("VmHWM"))


def serve(job: Job, rank: int, line: Connection) -> None:
    choices = json.loads((job.checkpoint / "checkpoint.json").read_text())["choices"]
    config = yaml.safe_load((job.checkpoint / "config.yaml").read_text())
    torch.set_num_threads(choices["threads"])
    if job.parallel:
        meeting = job.checkpoint.resolve().parents[2] / f"meeting_{job.parallel}_{job.compiled}"
        distributed.init_process_group("gloo", init_method=meeting.as_uri(), rank=rank, world_size=job.ranks)
    turn = (sampling_turn if job.samples else training_turn)(job, config, choices["precision"] == "bf16")
    while line.recv():
        began = time.perf_counter()
        turn()
        line.send((time.perf_counter() - began, peak_bytes()))


class Rival:
    """Its first turn, which warms it up and compiles, is taken as it is made."""

    def __init__(self, job: Job) -> None:
        context = multiprocessing.get_context("spawn")
        self.lines, self.processes = [], []
        for rank in range(job.ranks):
            ours, theirs = context.Pipe()
            self.lines.append(ours)
            self.processes.append(context.Process(target=serve, args=(job, rank, theirs), daemon=True))
            self.processes[-1].start()
            theirs.close()
        self.peak_bytes = 0
        self.turn()

    def turn(self) -> float:
        """In seconds."""
        for line in self.lines:
            line.send(True)
        seconds, peaks = zip(*(line.recv() for line in self.lines), strict=True)
        self.peak_bytes = max(peaks)
        return float(max(seconds))

    def close(self) -> None:
        for line in self.lines:
            line.send(False)
        for process in self.processes:
            process.join()
