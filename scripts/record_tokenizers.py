"""Trains the tiny tokenizers in tests/recorded/flux/, and records in tokens.jsonl the ids that transformers gives.

    pip install 'transformers>=5' sentencepiece protobuf
    python scripts/record_tokenizers.py

The recorded FLUX case reads these tokenizers, so record it again if they change.
"""

import io
import json
import re
import tempfile
from collections import Counter
from itertools import pairwise
from pathlib import Path

import sentencepiece
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from compare_tokenizers import KINDS, PROMPTS, expected

RECORDED = Path(__file__).resolve().parent.parent / "tests/recorded/flux"
RESAVED = RECORDED.parent / "resaved"  # as transformers saves them, with tokenizer.json alone
MERGES, PIECES, SENTINELS = 80, 96, 11
LENGTH = 40

SENTENCES = [
    "A lighthouse on a basalt cliff, long exposure",
    "an otter reading the newspaper in a café",
    "a fox in the snow, and a cat on the roof",
    "a very long parade of lanterns over the water",
    "watercolour of a tram in the rain, soft light",
    'a sign that says "OPEN LATE" in the window',
    "it's the dog that they're painting; we've seen it",
    "one line of fine white houses, 35mm, 1920x1080",
    "the quick zebra jumps at night... and then sleeps!",
]

# NFKC's whole map would take 240 KB.
RULES = {**dict.fromkeys("\t\n\x0b\x0c\r\u00a0\u2009\u2028\u2029\u3000▁", " "), "\ufb01": "fi", "\uff21": "A"}


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, ensure_ascii=False) + "\n", encoding="utf-8")


def byte_symbols() -> dict[int, str]:
    printing = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = [byte for byte in range(256) if byte not in printing]
    return {byte: chr(byte) for byte in printing} | {byte: chr(256 + i) for i, byte in enumerate(others)}


def train_clip(folder: Path) -> None:
    symbols = byte_symbols()
    found = re.findall(r"'?[^\W\d]+|[^\w\s]+", " ".join(SENTENCES).lower())
    words = [" ".join(symbols[byte] for byte in word.encode()) + "</w>" for word in found]
    merges = []
    for _ in range(MERGES):
        pair = " ".join(Counter(pair for word in words for pair in pairwise(word.split())).most_common(1)[0][0])
        merges.append(pair)
        words = [re.sub(rf"(?<!\S){re.escape(pair)}(?!\S)", pair.replace(" ", ""), word) for word in words]

    start, end = "<|startoftext|>", "<|endoftext|>"
    tokens = [symbol + ending for ending in ("", "</w>") for symbol in symbols.values()]
    tokens += [*(merge.replace(" ", "") for merge in merges), start, end]
    ids = {token: i for i, token in enumerate(dict.fromkeys(tokens))}
    write_json(folder / "vocab.json", ids)
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *merges, ""]), encoding="utf-8")
    # As in the published config, only the start token is looked for in lower-cased text.
    added = {ids[token]: {"content": token, "normalized": token == start, "special": True} for token in (start, end)}
    config = {"bos_token": start, "eos_token": end, "pad_token": end, "unk_token": end, "added_tokens_decoder": added}
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "CLIPTokenizer", "model_max_length": 77, **config})


def code_points(text: str) -> str:
    return " ".join(f"{ord(character):X}" for character in text)


def train_t5(folder: Path) -> None:
    trained = io.BytesIO()
    with tempfile.NamedTemporaryFile("w") as rules:
        rules.writelines(f"{code_points(old)}\t{code_points(new)}\n" for old, new in RULES.items())
        rules.flush()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(SENTENCES * 2),
            model_writer=trained,
            vocab_size=PIECES,
            character_coverage=1.0,
            normalization_rule_tsv=rules.name,
            pad_id=0,
            eos_id=1,
            unk_id=2,
            bos_id=-1,
            num_threads=1,
            minloglevel=2,
        )
    model = ModelProto.FromString(trained.getvalue())
    model.normalizer_spec.ClearField("normalization_rule_tsv")  # the temporary file's name
    (folder / "spiece.model").write_bytes(model.SerializeToString())
    config = {"eos_token": "</s>", "pad_token": "<pad>", "unk_token": "<unk>", "extra_ids": SENTINELS}
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "T5Tokenizer", "model_max_length": 512, **config})


def main() -> None:
    lines = []
    for kind, train in {"clip": train_clip, "t5": train_t5}.items():
        name, tokenizer_class, _ = KINDS[kind]
        (RECORDED / name).mkdir(parents=True, exist_ok=True)
        train(RECORDED / name)
        tokenizer = tokenizer_class.from_pretrained(RECORDED / name)
        tokenizer.save_pretrained(RESAVED / name)
        for prompt in (prompt for prompt in PROMPTS if len(prompt) < 100):
            dropped, ids = expected(tokenizer, prompt, LENGTH)
            record = {"kind": kind, "prompt": prompt, "dropped": dropped, "ids": ids}
            lines.append(json.dumps(record, separators=(",", ":")) + "\n")
        print(f"{name} has {len(tokenizer)} tokens")
    (RECORDED / "tokens.jsonl").write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
