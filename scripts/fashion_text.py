"""Gives Fashion-MNIST captions, and measures how often a model that was trained on them draws what it is asked for.

    python scripts/fashion_text.py captions fashion_text.tar
    ftrain train configs/fashion_text.yaml
    python scripts/fashion_text.py rate runs/fashion_text --grids grids/

The judge is a small CNN that is trained here, on the real pictures.
"""

import argparse
import gzip
import io
import itertools
import random
import subprocess
import tarfile
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

SIDE, EACH = 28, 20
# By class: the names that captions have, and then one that none has.
NAMES = [
    (["a t-shirt", "a short-sleeved top"], "a tee"),
    (["trousers", "a pair of pants"], "jeans"),
    (["a pullover", "a jumper"], "a sweater"),
    (["a dress", "a frock"], "a gown"),
    (["a coat", "an overcoat"], "a jacket"),
    (["a sandal", "an open-toed shoe"], "a flip-flop"),
    (["a shirt", "a button-down shirt"], "a blouse"),
    (["a sneaker", "a trainer"], "a running shoe"),
    (["a bag", "a handbag"], "a purse"),
    (["an ankle boot", "a boot"], "a bootie"),
]
OPENINGS = ["", "a photo of ", "a picture of ", "this is ", "a small grey image of ", "here we have ", "for sale: "]
ENDINGS = ["", ".", " on a black background", ", in grey", " from a catalogue", " by itself"]
FRAMES = [opening + "{}" + ending for opening, ending in itertools.product(OPENINGS, ENDINGS)]
NEW_FRAMES = ["please draw {} for me", "she bought {} yesterday", "{}, seen in a shop window"]


def read_idx(folder: Path, split: str) -> tuple[Tensor, Tensor]:
    def array(name: str, header: int) -> Tensor:
        stored = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(stored[header:]), dtype=torch.uint8)

    return array("images-idx3", 16).view(-1, SIDE, SIDE), array("labels-idx1", 8).long()


def write_captions(args: argparse.Namespace) -> None:
    """As WebDataset keeps them: each picture is followed by a .txt file of its name."""
    draws = random.Random(0)
    with tarfile.open(args.out, "w") as archive:
        for number, (picture, label) in enumerate(zip(*read_idx(args.data, "train"), strict=True)):
            caption = draws.choice(FRAMES).format(draws.choice(NAMES[label][0]))
            pgm = f"P5\n{SIDE} {SIDE}\n255\n".encode() + picture.numpy().tobytes()
            for ending, contents in (("pgm", pgm), ("txt", caption.encode())):
                member = tarfile.TarInfo(f"{number:05}.{ending}")
                member.size = len(contents)
                archive.addfile(member, io.BytesIO(contents))


def train_judge(folder: Path) -> nn.Module:
    torch.manual_seed(0)
    stages = [nn.Sequential(nn.Conv2d(a, b, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)) for a, b in ((1, 16), (16, 32))]
    judge = nn.Sequential(*stages, nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, len(NAMES)))
    pictures, labels = read_idx(folder, "train")
    optimizer = torch.optim.Adam(judge.parameters(), 2e-3)
    for _ in range(3):
        for rows in torch.randperm(len(labels)).split(128):
            optimizer.zero_grad()
            nn.functional.cross_entropy(judge(pictures[rows, None] / 127.5 - 1), labels[rows]).backward()
            optimizer.step()
    judge.requires_grad_(False)
    pictures, labels = read_idx(folder, "t10k")
    print(f"{'real test pictures':32} {(judge(pictures[:, None] / 127.5 - 1).argmax(1) == labels).float().mean():.1%}")
    return judge


def draw(args: argparse.Namespace, prompts: list[str], count: int, out: Path) -> None:
    with tempfile.NamedTemporaryFile("w") as file:
        file.write("\n".join(prompts))
        file.flush()
        command = [args.ftrain, "sample", args.run, "--prompts", file.name, "--count", str(count), "--out", out]
        subprocess.run(command, check=True, capture_output=True)


def measure_rates(args: argparse.Namespace) -> None:
    judge = train_judge(args.data)
    trained, new = [names[0] for names, _ in NAMES], [name for _, name in NAMES]
    usual = [FRAMES[len(ENDINGS)], FRAMES[2], FRAMES[3 * len(ENDINGS) + 1]]
    trials = {
        "trained sentences and names": (usual, trained),
        "new sentences": (NEW_FRAMES, trained),
        "new names": (usual, new),
        "new sentences and names": (NEW_FRAMES, new),
    }
    for title, (frames, names) in trials.items():
        with tempfile.TemporaryDirectory() as scratch:
            out = Path(scratch) / "drawn.safetensors"
            draw(args, [frame.format(name) for name in names for frame in frames], EACH, out)
            levels = load_file(out)["samples"].mean(1, keepdim=True).clamp(0, 255)
        seen = judge(levels / 127.5 - 1).argmax(1).view(len(names), -1)
        rates = (seen == torch.arange(len(names))[:, None]).float().mean(1)
        print(f"{title:32} {rates.mean():.1%}  " + ", ".join(f"{n} {r:.0%}" for n, r in zip(names, rates, strict=True)))
        if args.grids:
            grid = args.grids / f"{title.replace(' ', '_')}.png"
            draw(args, [frames[0].format(name) for name in names], len(names), grid)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    commands = parser.add_subparsers(required=True)
    captions = commands.add_parser("captions", help="write the captioned set")
    captions.add_argument("out", type=Path)
    captions.set_defaults(work=write_captions)
    rate = commands.add_parser("rate", help="judge a run's pictures")
    rate.add_argument("run")
    rate.add_argument("--ftrain", default="build/ftrain")
    rate.add_argument("--grids", type=Path, help="a folder for a grid of each trial, with a row for each class")
    rate.set_defaults(work=measure_rates)
    args = parser.parse_args()
    args.work(args)


if __name__ == "__main__":
    main()
