"""Sends a run's config, metrics and previews to Weights & Biases, through the official client.

ftrain carries this file, and for `log.wandb` runs a copy in the run folder's wandb/, beside request.json, which holds
the arguments of wandb.init. It follows metrics.jsonl until its standard input closes. So this sends a run by hand:

    python3 RUN/wandb/send.py </dev/null
"""

import contextlib
import fcntl
import importlib
import importlib.util
import json
import os
import secrets
import select
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
RUN = HERE.parent
PAUSE_SECONDS = 1.0


def launch_ends_within(seconds: float) -> bool:
    try:
        return bool(select.select([0], [], [], seconds)[0]) and not os.read(0, 4096)
    except ConnectionError:
        return True


def follow_lines() -> Iterator[dict[str, Any]]:
    """Each whole line of metrics.jsonl, as it appears."""
    with (RUN / "metrics.jsonl").open("rb") as file:
        ended = False
        while True:
            line = file.readline()
            if line.endswith(b"\n"):
                # The next launch may have cut the file under this reader, and its own helper sends those steps.
                with contextlib.suppress(ValueError):
                    yield json.loads(line)
            elif ended:
                return
            else:
                file.seek(-len(line), os.SEEK_CUR)
                ended = launch_ends_within(PAUSE_SECONDS)


def follow_steps() -> Iterator[dict[str, Any]]:
    """A step's lines as one. Its validation and preview are done once the next step has a line."""
    row: dict[str, Any] = {}
    for line in follow_lines():
        if row and line["step"] != row["step"]:
            yield row
            row = {}
        row |= line
    if row:
        yield row


def is_a_copy(identity: str) -> bool:
    """Whether the folder that last sent this W&B run is another, and still has it. One that was only moved is not."""
    origin = HERE / "origin"
    with contextlib.suppress(OSError):
        earlier = Path(os.fsdecode(origin.read_bytes()))
        if not earlier.samefile(HERE) and (earlier / "progress").read_text().startswith(identity):
            return True
    return False


def send(progress: Path) -> None:
    """`progress` holds the W&B run's id and the last step that it was given, since W&B takes each step only once."""
    wandb = importlib.import_module("wandb")
    request = json.loads((HERE / "request.json").read_text(encoding="utf-8"))
    config = request.pop("config")
    request["name"] = request["name"] or RUN.name
    identity, last = progress.read_text().split() or (secrets.token_hex(8), "0")
    if is_a_copy(identity):
        identity, last = secrets.token_hex(8), "0"
    with progress.open("r+b", buffering=0) as file:

        def record(step: int) -> None:
            os.pwrite(file.fileno(), f"{identity} {step:<20}\n".encode(), 0)

        record(int(last))
        (HERE / "origin").write_bytes(os.fsencode(HERE))
        run = wandb.init(id=identity, resume="allow", dir=str(RUN), **request)
        run.config.update(config, allow_val_change=True)
        # A server knows best what has reached it. Offline there is none to ask.
        first = run.step if run.resumed else int(last) + 1
        for row in follow_steps():
            step = row.pop("step")
            if step < first:
                continue
            preview = RUN / "previews" / f"step_{step:06d}.png"
            if preview.is_file():
                try:
                    row["preview"] = wandb.Image(str(preview))
                except Exception as problem:  # its type varies with the client, and no picture is worth the metrics
                    print(f"{preview.name} was not sent ({problem}); previews need 'wandb[media]'", file=sys.stderr)
            run.log({key: value for key, value in row.items() if value is not None}, step=step, commit=True)
            record(step)
        run.finish()


def main() -> None:
    os.closerange(3, 4096)  # MPI leaves its own open
    client = importlib.util.find_spec("wandb")
    if not client or not client.origin:
        sys.exit(f"{sys.executable} has no wandb package; install it with pip, or set log.wandb.python")
    with contextlib.suppress(OSError):
        os.write(0, b"\n")
    progress = HERE / "progress"
    with progress.open("a") as lock:
        # The last launch's helper may still be sending. Some file systems have no locks.
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        send(progress)


if __name__ == "__main__":
    main()
