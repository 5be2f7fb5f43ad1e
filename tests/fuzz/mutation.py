"""Makes bad input out of good, which reaches far deeper than input made from nothing."""

import copy
import os
import random

import orjson

# STAYLINE_TEST_FUZZ=20 runs twenty times as many cases.
SCALE = int(os.environ.get("STAYLINE_TEST_FUZZ", "1"))

_NUMBERS = [
    0,
    1,
    -1,
    2,
    99,
    8000,
    8001,
    191_999,
    2**31,
    2**40,
    2**63 - 1,
    2**64 - 1,
    -(2**63),
    0.5,
    -0.0,
    1e308,
    5e-324,
]
_TEXTS = ["", " ", "\0", "root", "inf", "é" * 512, "x" * 513, "\U0001f600\n", "{0}%s", "AAAA", "=", "sl:{0}:models"]
_WORDS = [b"\0\0\0\0", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\1\0\0\0", b"\0\0\xc0\x7f", b"\0\0\x80\x7f", b"\r\n"]


def chances(count):
    """One generator for each case. A failing test's output ends with the seed."""
    for seed in range(count * SCALE):
        print("seed", seed)
        yield random.Random(seed)


def nested(depth):
    return orjson.Fragment(b'{"x":' * depth + b"1" + b"}" * depth)


def places(value):
    """Each container within a value, with each of its keys."""
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def _other(chance, value, donors):
    holder, key = chance.choice(donors)
    same_kind = _TEXTS if isinstance(value, str) else _NUMBERS if isinstance(value, int | float) else [{}, []]
    odd = [None, True, False, [value], [value] * 200, {"x": value}, nested(chance.choice([30, 33, 250, 300, 1000]))]
    return chance.choice([chance.choice(same_kind), chance.choice(same_kind), chance.choice(odd), holder[key]])


def mutated(chance, corpus, original=None):
    """The JSON of `original` or of one of `corpus`, with a few values changed, dropped, or taken from the others."""
    donors = list(places(copy.deepcopy(chance.sample(corpus, min(len(corpus), 4)))))
    value = copy.deepcopy(original or chance.choice(corpus))
    for holder, key in [chance.choice(list(places(value))) for _ in range(chance.choice([0, 1, 1, 2, 3]))]:
        if isinstance(holder, list) or chance.random() < 0.7:
            holder[key] = _other(chance, holder[key] if isinstance(holder, list) else holder.get(key), donors)
        elif chance.random() < 0.5:
            holder.pop(key, None)
        else:
            source, name = chance.choice(donors)
            holder[str(name)] = source[name]
    return orjson.dumps(value)


def damaged(chance, data, within=None):
    """The bytes with a few overwritten, cut out or repeated, all in the first `within`."""
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at, size = chance.randrange(min(len(data), within or len(data)) + 1), chance.choice([1, 1, 2, 4, 16])
        match chance.randrange(6):
            case 0:
                del data[at : at + size]
            case 1:
                data[at:at] = data[at : at + size] * chance.choice([1, 300])
            case 2:
                del data[at:]
            case 3:
                data[at : at + 1] = chance.randbytes(1)
            case _:
                word = chance.choice(_WORDS)
                data[at - at % 2 : at - at % 2 + len(word)] = word
    return bytes(data)
