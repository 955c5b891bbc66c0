"""Stands in for W&B's client. It adds a line for each call to calls.jsonl in the run folder.

The project "broken" fails to start, and "slow" does not start until the run's sixth step is saved. With
NO_PILLOW in the environment, no picture can be made.
"""

import json
import os
import time
from pathlib import Path


class Image:
    def __init__(self, path: str) -> None:
        if "NO_PILLOW" in os.environ:
            raise ImportError("wandb.Image needs Pillow")
        self.name = Path(path).name


class Run:
    resumed = False

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.config = self

    def record(self, **call: object) -> None:
        with (self.folder / "calls.jsonl").open("a") as file:
            print(json.dumps(call, default=lambda image: image.name), file=file)

    def update(self, config: dict[str, object], allow_val_change: bool) -> None:
        self.record(config=config)

    def log(self, row: dict[str, object], step: int, commit: bool) -> None:
        self.record(step=step, **row)

    def finish(self) -> None:
        self.record(finished=True)


def init(dir: str, project: str, **arguments: object) -> Run:
    if project == "broken":
        raise ConnectionError("the server is down")
    while project == "slow" and Path(dir).exists() and not Path(dir, "checkpoints/step_000006").exists():
        time.sleep(0.01)
    run = Run(Path(dir))
    run.record(project=project, **arguments)
    return run
