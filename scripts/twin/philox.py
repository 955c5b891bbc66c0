"""ftrain's random draws, for a twin that must make the very same: Philox4x32-10, keyed as core/base/philox.h says."""

import math

PURPOSE_TIME, PURPOSE_TOKEN_DROP = 5, 14
WORD = 2**32


def quad(seed: int, purpose: int, item: int, number: int) -> list[int]:
    a, b, c, d = number, purpose << 24, item % WORD, item // WORD
    low, high = seed % WORD, seed // WORD
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = second // WORD ^ b ^ low, second % WORD, first // WORD ^ d ^ high, first % WORD
        low, high = (low + 0x9E3779B9) % WORD, (high + 0xBB67AE85) % WORD
    return [a, b, c, d]


def timestep(distribution: str, seed: int, sample: int) -> float:
    u, v = ((word // 2**9 + 0.5) / 2**23 for word in quad(seed, PURPOSE_TIME, sample, 0)[:2])
    normal = math.sqrt(-2 * math.log(u)) * math.cos(2 * math.pi * v)
    return {"uniform": u, "logit_normal": 1 / (1 + math.exp(-normal))}[distribution]


def chosen_tokens(seed: int, sample: int, tokens: int, count: int) -> list[int]:
    chosen: list[int] = []
    for token in range(tokens):
        chance = (count - len(chosen)) / (tokens - token)
        if quad(seed, PURPOSE_TOKEN_DROP, sample, token // 4)[token % 4] / WORD < chance:
            chosen.append(token)
    return chosen
