"""The solvers of the flow models, in shares of noise: 1 at the start, and 0 at the end."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor

from twin.model import Sampling

Velocity = Callable[[Tensor, float], Tensor]  # towards the data, at a share of noise


def shifted(share: float, shift: float) -> float:
    return shift * share / (1 - share + shift * share)


def solve(strong: Velocity, weak: Velocity, noise: Tensor, how: Sampling) -> Tensor:
    """`weak` is the network without its condition, or a guide."""

    def slope(x: Tensor, share: float) -> Tensor:
        if how.cfg == 1 or not how.cfg_interval[0] <= share <= how.cfg_interval[1]:
            return strong(x, share)
        return torch.lerp(weak(x, share), strong(x, share), how.cfg)

    def noised(share: float) -> Tensor:
        return noise if how.image is None else (1 - share) * how.image + share * noise

    def inpainted(x: Tensor, share: float) -> Tensor:
        return x if how.mask is None else torch.where(how.mask, x, noised(share))

    shares = [shifted((how.steps - step) / how.steps, how.shift or 1) for step in range(how.steps + 1)]
    shares = [share for share in shares if share <= how.strength]
    x = noised(shares[0])
    for now, then in pairwise(shares):
        first = slope(x, now)
        end = inpainted(x + (now - then) * first, then)
        if how.solver == "heun" and then > 0:
            end = inpainted(x + (now - then) * (first + slope(end, then)) / 2, then)
        x = end
    return x
