"""ftrain's training step, with PyTorch's own optimizers. Batches are taken in order, as with `data.shuffle: false`."""

import math
import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import torch

from twin.model import Model, Tensors
from twin.muon import Muon


@dataclass
class Outcome:
    weights: Tensors
    ema: Tensors
    losses: list[float] = field(default_factory=list)
    grad_norms: list[float] = field(default_factory=list)


def rate_factor(schedule: dict[str, Any], steps: int, done: int) -> float:
    warmup, warmdown = schedule.get("warmup", 0), schedule.get("warmdown", 0)
    if done < warmup:
        floor, share = schedule.get("start_factor", 0), done / warmup
    elif done > steps - warmdown:
        floor, share = schedule.get("end_factor", 0), (steps - done) / warmdown
        if schedule.get("shape") == "cosine":
            share = math.sin(math.pi * share / 2) ** 2
    else:
        return 1
    return float(floor + (1 - floor) * share)


def parameter_groups(weights: Tensors, config: dict[str, Any]) -> list[dict[str, Any]]:
    """A group for each weight that is not frozen, which is marked as needing a gradient."""
    optim, dim, groups = config["optim"], config["model"].get("dim", 1), []
    for name, weight in weights.items():
        rules = [rule for rule in optim.get("groups", []) if fnmatchcase(name, rule["match"])]
        own = optim | rules[0] if rules else optim
        if not own.get("freeze"):
            rate = own["lr"] * own.get("lr_scale", 1) * own.get("base_dim", dim) / dim
            in_layer = weight.ndim == 2 and re.search(r"\.\d+\.[a-z]", name.removesuffix(".weight"))
            muon = own.get("optimizer", optim["kind"] if in_layer else "adamw") == "muon"
            group = {"params": [weight.requires_grad_()], "lr": rate, "weight_decay": own["weight_decay"]}
            groups.append(group | {"muon": muon})
    return groups


def optimizers_for(groups: list[dict[str, Any]], optim: dict[str, Any]) -> list[torch.optim.Optimizer]:
    if optim["kind"] == "sgd":
        return [torch.optim.SGD(groups, momentum=optim["momentum"])]
    adamw = torch.optim.AdamW([group for group in groups if not group["muon"]], betas=optim["betas"], eps=optim["eps"])
    matrices = [group for group in groups if group["muon"]]
    return [adamw, Muon(matrices, {"momentum": optim.get("momentum", 0.95)})] if matrices else [adamw]


def train(model: Model, start: Tensors, data: Tensors, config: dict[str, Any]) -> Outcome:
    optim, steps, size = config["optim"], config["train"]["steps"], config["train"]["batch"]
    weights = {name: weight.clone() for name, weight in start.items()}
    outcome = Outcome(weights, ema=dict(start) if optim.get("ema") else {})
    optimizers = optimizers_for(parameter_groups(weights, config), optim)
    factor = partial(rate_factor, config["schedule"], steps)
    schedulers = [torch.optim.lr_scheduler.LambdaLR(optimizer, factor) for optimizer in optimizers]

    for done in range(steps):
        places = torch.arange(done * size, (done + 1) * size)
        batch = {name: column[places % len(column)] for name, column in data.items()}
        loss = model.loss(weights, batch | {"sample_ids": places})
        for optimizer in optimizers:
            optimizer.zero_grad()
        loss.backward()
        outcome.losses.append(loss.item())
        outcome.grad_norms.append(
            float(torch.nn.utils.clip_grad_norm_(weights.values(), optim.get("clip") or math.inf))
        )
        for stepper in (*optimizers, *schedulers):
            stepper.step()
        decay = min(optim.get("ema", 0), (1 + done) / (10 + done))
        outcome.ema = {name: weights[name].detach().lerp(mean, decay) for name, mean in outcome.ema.items()}
    outcome.weights = {name: weight.detach() for name, weight in weights.items()}
    return outcome
