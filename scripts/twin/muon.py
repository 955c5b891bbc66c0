"""Muon. torch.optim.Muon always iterates in bf16, so it cannot check a run in fp32."""

import math

import torch
from torch import Tensor


def orthogonalised(matrix: Tensor) -> Tensor:
    """What five Newton-Schulz steps give, worked out on the singular values, which are all that they change."""
    left, values, right = torch.linalg.svd(matrix.double(), full_matrices=False)
    values = values / max(values.norm().item(), 1e-7)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return (left * values @ right).float()


class Muon(torch.optim.Optimizer):  # type: ignore[misc]
    def step(self) -> None:
        for group in self.param_groups:
            rate, momentum = group["lr"], group["momentum"]
            for weight in group["params"]:
                state = self.state[weight]
                state["mean"] = momentum * state.get("mean", 0) + (1 - momentum) * weight.grad
                ahead = (momentum * state["mean"] + (1 - momentum) * weight.grad).flatten(1)
                direction = 0.2 * math.sqrt(max(ahead.shape)) * orthogonalised(ahead).view_as(weight)
                weight.data -= rate * (direction + group["weight_decay"] * weight.data)
