"""What every twin offers."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from torch import Tensor

Tensors = dict[str, Tensor]
Shapes = dict[str, tuple[int, ...]]


@dataclass
class Sampling:
    """`shape` is that of one sample, for a model that starts from no noise. The rest are the keys under `sample`."""

    shape: tuple[int, ...] = ()
    cfg: float = 1
    steps: int = 30
    temperature: float = 1
    top_k: int = 0
    solver: str = "euler"
    shift: float | None = None
    cfg_interval: tuple[float, float] = (0, 1)
    guide: Tensors | None = None  # the weights of a model with the same keys
    image: Tensor | None = None  # in [-1, 1]
    strength: float = 1
    mask: Tensor | None = None  # True where it is drawn afresh


class Model(Protocol):
    """A batch holds the columns of a `tensors` file, with all that ftrain would otherwise draw at random.
    Its `latents` have been divided by `data.divide_by`. No twin drops conditions or replaces tokens.
    In training it also holds `sample_ids`, with which a twin can make ftrain's own draws for `run.seed: 0`."""

    def draw_batch(self, count: int) -> Tensors:
        """Small random data that the model can train on, as a file would store it."""

    def shapes(self, batch: Tensors) -> Shapes:
        """The name and shape of every weight, for data from `draw_batch`."""

    def loss(self, weights: Tensors, batch: Tensors) -> Tensor:
        """The mean over the batch."""


@runtime_checkable
class Generative(Protocol):
    def sample(self, weights: Tensors, batch: Tensors, how: Sampling) -> Tensor:
        """Generates from the batch's noise and conditions."""
