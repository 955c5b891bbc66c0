"""Compares ftrain with PyTorch on the CPU, in the tables of docs/benchmarks.md. `make bench` runs it.

    python scripts/bench_suite.py                   # every table
    python scripts/bench_suite.py step --cases flow_small --precision fp32 --threads 1

The two sides take turns, round after round, since a shared machine's speed drifts. A time is the median of the rounds,
and a speed-up the median of their ratios. In a round of training, a side takes two steps and the faster counts.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench import PLAIN_RUN
from bench_ranks import launch
from twin.rival import Job, Rival

CASES = Path(__file__).resolve().parent / "bench_cases"
STEPS = 2
BUSY_STEPS = {"flow_small": 12, "flow_base": 2}
# The case, the number of samples, and how they are drawn. Guidance needs a model that has a null condition.
SAMPLINGS = [
    ("flow_small", 32, ["sample.steps=20", "sample.cfg=3"]),
    ("flow_base", 2, ["sample.steps=10", "sample.cfg=3"]),
    ("gpt_wide_vocab", 4, ["sample.temperature=1", "sample.top_k=0", "sample.cfg=3"]),
]


@dataclass
class Contest:
    """One row of a table."""

    options: argparse.Namespace
    folder: Path
    arguments: list[str]
    ranks: int
    peak_mib: float = 0

    @property
    def checkpoint(self) -> Path:
        return self.folder / "run/checkpoints/latest"

    def train(self, *more: str) -> float:
        """Returns the seconds of the fastest step after the first."""
        command = [self.options.ftrain, "train", *self.arguments, f"run.dir={self.folder}/run"]
        shutil.rmtree(self.folder / "run", ignore_errors=True)
        self.peak_mib = launch([*command, f"train.steps={1 + STEPS}", *more], self.ranks)
        return min(self.step_seconds())

    def step_seconds(self) -> list[float]:
        lines = (self.folder / "run/metrics.jsonl").read_text().splitlines()
        return [json.loads(line)["step_ms"] / 1000 for line in lines[1:]]

    def share_of_products(self) -> float:
        """How many times as long a traced step takes as its matrix products and attention alone."""
        self.train(f"log.trace_steps={STEPS}")
        events = json.loads((self.folder / "run/traces/rank_0.json").read_text())["traceEvents"]
        products = sum(event["dur"] for event in events if event["ph"] == "X" and event["args"]["flops"])
        return float(1e6 * sum(self.step_seconds()) / products)

    def sample(self, count: int) -> float:
        """The whole process counts, with loading and writing."""
        command = [self.options.ftrain, "sample", self.checkpoint, f"--count={count}"]
        command += [argument for argument in self.arguments if argument.startswith("run.")]
        began = time.perf_counter()
        job = subprocess.run([*command, "--out", self.folder / "out.safetensors"], capture_output=True, text=True)
        if job.returncode != 0:
            sys.exit(job.stderr)
        return time.perf_counter() - began

    def race(self, ours: Callable[[], float], jobs: list[Job], turns: int) -> tuple[list[str], float]:
        """Returns the cells for our time, each rival's and the speed-up over the best; and the least rival's MiB."""
        with ExitStack() as stack:
            rivals = [stack.enter_context(closing(Rival(job))) for job in jobs]
            rounds = [
                [ours(), *(min(rival.turn() for _ in range(turns)) for rival in rivals)]
                for _ in range(self.options.rounds)
            ]
        cells = [f"{1000 * statistics.median(side):,.0f} ms" for side in zip(*rounds, strict=True)]
        speed_up = statistics.median(min(theirs) / own for own, *theirs in rounds)
        return [*cells, f"**{speed_up:.2f}**"], min(rival.peak_bytes for rival in rivals) / 2**20


@contextmanager
def contest(options: argparse.Namespace, case: str, overrides: list[str], ranks: int = 1) -> Iterator[Contest]:
    with tempfile.TemporaryDirectory() as folder:
        common = [str(CASES / f"{case}.yaml"), *PLAIN_RUN, "run.device=cpu", f"run.precision={options.precision}"]
        yield Contest(options, Path(folder), [*common, *overrides], ranks)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(*cells: str) -> None:
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")


def step_table(options: argparse.Namespace) -> None:
    print_head("Case", "Threads", "ftrain", "Eager", "Compiled", "Speed-up", "Step / products", "Peak RSS", "PyTorch's")
    for case in options.cases:
        for threads in options.threads:
            with contest(options, case, [f"run.threads={threads}"]) as row:
                share = row.share_of_products()
                cells, peak = row.race(row.train, [Job(row.checkpoint), Job(row.checkpoint, compiled=True)], STEPS)
                print_row(case, threads, *cells, f"{share:.2f}", f"{row.peak_mib:,.0f} MiB", f"{peak:,.0f} MiB")


def sampling_table(options: argparse.Namespace) -> None:
    print_head("Case", "Samples", "ftrain", "Eager", "Speed-up")
    for case, count, keys in (sampling for sampling in SAMPLINGS if sampling[0] in options.cases):
        with contest(options, case, ["run.threads=1", "model.cond_dropout=0.1", "train.batch=1", *keys]) as row:
            row.train()
            cells, _ = row.race(partial(row.sample, count), [Job(row.checkpoint, samples=count)], 1)
            print_row(case, count, *cells)


def ranks_table(options: argparse.Namespace) -> None:
    print_head("Case", "Mode", "ftrain", "Eager", "Speed-up")
    for case in (case for case in ("flow_small", "flow_base") if case in options.cases):
        for mode in ("ddp", "fsdp"):
            with contest(options, case, ["run.threads=1", f"parallel.data={mode}"], ranks=2) as row:
                row.train()
                cells, _ = row.race(row.train, [Job(row.checkpoint, parallel=mode, ranks=2)], STEPS)
                print_row(case, mode, *cells)


@contextmanager
def busy_core() -> Iterator[None]:
    """Confines this process and its children to two cores, and has another process spin on those."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:2])
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinner:
        try:
            yield
        finally:
            spinner.kill()
            os.sched_setaffinity(0, allowed)


def busy_table(options: argparse.Namespace) -> None:
    """Every step counts here, since waiting for a core is what is measured."""
    print_head("Case", "One thread", "Two threads", "Speed-up", "Its range", "Same bits as when idle")
    for case, steps in ((case, steps) for case, steps in BUSY_STEPS.items() if case in options.cases):
        with contest(options, case, []) as row:

            def turn(threads: int, row: Contest = row, steps: int = steps) -> tuple[float, bytes]:
                row.train(f"run.threads={threads}", f"train.steps={1 + steps}")
                return statistics.mean(row.step_seconds()), (row.checkpoint / "model.safetensors").read_bytes()

            _, idle = turn(2)
            with busy_core():
                rounds = [(turn(1)[0], *turn(2)) for _ in range(options.rounds)]
        ones, twos, weights = zip(*rounds, strict=True)
        ratios = sorted(one / two for one, two in zip(ones, twos, strict=True))
        print_row(
            case,
            *(f"{1000 * statistics.median(side):,.0f} ms" for side in (ones, twos)),
            f"**{statistics.median(ratios):.2f}**",
            f"{ratios[0]:.2f} to {ratios[-1]:.2f}",
            "yes" if all(each == idle for each in weights) else "NO",
        )


def main() -> None:
    tables = {"step": step_table, "sampling": sampling_table, "ranks": ranks_table, "busy": busy_table}
    cases = sorted(path.stem for path in CASES.glob("*.yaml"))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", nargs="?", choices=tables, help="default: all")
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2], help="for the first table (default 1 2)")
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16"], default="auto", help="auto: as ftrain chooses")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--ftrain", default="build/ftrain")
    options = parser.parse_args()
    if min(options.rounds, *options.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")
    for name in [options.table] if options.table else tables:
        tables[name](options)


if __name__ == "__main__":
    main()
