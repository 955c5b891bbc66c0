"""Measures what several ranks save and gain, under Open MPI's mpirun.

    python3 scripts/bench_ranks.py memory    # peak resident memory of a rank in each mode; needs 7 GiB
    python3 scripts/bench_ranks.py speed     # two one-thread ranks against one; needs two idle cores

It needs nothing but Python.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

COMMON = {"run": {"device": "cpu", "precision": "fp32", "threads": 1}, "preview": {"every": 0}}
MLP = {
    "model": {"kind": "mlp", "dim": 1024, "expansion": 2, "layers": 24},
    "data": {"kind": "synthetic", "shape": [4, 1024], "count": 8},
    "train": {"batch": 4, "steps": 2},
}
FLOW = {
    "model": {"kind": "flow_dit", "dim": 768, "layers": 2, "heads": 12, "rope_base": 4126, "cond_dropout": 0},
    "data": {"kind": "synthetic", "shape": [3, 32, 32], "count": 128},
    "train": {"steps": 7},
}
MODES = ["data=ddp", "data=zero1", "data=zero2", "data=fsdp", "offload=true"]
SAMPLES_PER_RANK = 8
ROUNDS = 5


def launch(command: list[str], ranks: int) -> float:
    """Returns the highest peak of any rank's resident memory, in MiB."""
    launcher = ["mpirun", "-n", str(ranks), "--oversubscribe", "--bind-to", "none"] if ranks > 1 else []
    job = subprocess.run([*launcher, sys.executable, __file__, "rank", *command], capture_output=True, text=True)
    if job.returncode != 0:
        sys.exit(job.stderr)
    return max(int(line) for line in job.stdout.split()) / 1024


def train(ftrain: str, ranks: int, config: object, folder: Path, *arguments: str) -> float:
    """Trains in folder/run, and returns as `launch` does."""
    (folder / "config.yaml").write_text(json.dumps(config))
    return launch([ftrain, "train", str(folder / "config.yaml"), f"run.dir={folder}/run", *arguments], ranks)


def run_rank(command: list[str]) -> None:
    """Stands between mpirun and one rank, and prints its peak in KiB."""
    status = subprocess.run(command, stdout=subprocess.DEVNULL, close_fds=False, check=False).returncode
    sys.stdout.write(f"{resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss}\n")
    sys.exit(status)


def memory(ftrain: str) -> None:
    print("parallel.      fresh start    of ddp's   resumed")
    fresh: list[float] = []
    for mode in MODES:
        with tempfile.TemporaryDirectory() as folder:
            fresh.append(train(ftrain, 4, COMMON | MLP, Path(folder), f"parallel.{mode}"))
            resumed = train(ftrain, 4, COMMON | MLP, Path(folder), f"parallel.{mode}", "--resume", "train.steps=3")
        print(f"{mode:14} {fresh[-1]:7.0f} MiB {fresh[-1] / fresh[0]:11.2f} {resumed:5.0f} MiB", flush=True)


def samples_per_second(ftrain: str, ranks: int) -> float:
    """Of the fastest step after the first, since other work on the machine only ever adds time."""
    with tempfile.TemporaryDirectory() as folder:
        train(ftrain, ranks, COMMON | FLOW, Path(folder), f"train.batch={SAMPLES_PER_RANK * ranks}")
        lines = Path(folder, "run/metrics.jsonl").read_text().splitlines()
    return max(float(json.loads(line)["samples_per_s"]) for line in lines[1:])


def speed(ftrain: str) -> None:
    rounds = [(samples_per_second(ftrain, 1), samples_per_second(ftrain, 2)) for _ in range(ROUNDS)]
    one, two = (max(column) for column in zip(*rounds, strict=True))
    print(f"one rank {one:.2f} samples/s, two ranks {two:.2f}: {two / one:.2f} times as many")


def main() -> None:
    if sys.argv[1:2] == ["rank"]:
        run_rank(sys.argv[2:])
    benchmarks = {"memory": memory, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--ftrain", default="build/ftrain")
    arguments = parser.parse_args()
    benchmarks[arguments.benchmark](arguments.ftrain)


if __name__ == "__main__":
    main()
