"""Changes that keep an input's grammar, so that it gets past the parser more often than random bytes would."""

import re
from collections import defaultdict

import orjson

_TOKEN = re.compile(rb"""(?s)([A-Za-z_]\w*(?=\())|([A-Za-z_]\w*)|(\d[\w.]*|'[^']*'|"[^"]*"|`[^`]*`)|(.)""")
_NUMBERS = (0, -1, 2**31, 2**53 + 1, 2**63 - 1, -(2**63), 2**64 - 1, 0.5, -0.0, 1e308, -1e308, 5e-324, 10**9)
_TEXTS = (
    "",
    " ",
    "*",
    "?",
    "-",
    "/",
    "~",
    "\0",
    "\n",
    "é",
    "İ",
    "²",
    "٣",
    "\U0010ffff",
    "%",
    "\\",
    "{{",
    "}}",
    "{{ @ }}",
)
_UNITS = (
    "1e999",
    "9" * 400,
    "NaN",
    "Inf",
    "1Ei",
    "-1n",
    "2562047h",
    "0001-01-01T00:00:00Z",
    "9999-12-31T23:59:59-23:59",
)
_VALUES = (None, True, False, [], {}, [None], [[]], [{}], {"": None}, *_NUMBERS, *_TEXTS, *_UNITS)
_LITERALS = [form % orjson.dumps(value) for value in _VALUES for form in (b"%b", b"`%b`", b"dyn(%b)")]
_REPEATS = (2, 3, 25, 110, 260, 1100, 5000)


class Mutator:
    """`scramble(data)` is the fuzzer's own change of bytes."""

    def __init__(self, seeds, scramble, random):
        self._seeds, self._scramble, self._random = seeds, scramble, random
        found = defaultdict(set)
        for token in (token for seed in seeds for token in _TOKEN.finditer(seed)):
            found[token.lastindex].add(token[0])
        self._like = {kind: sorted(found[kind]) or _LITERALS for kind in (1, 2, 3, 4)}

    def text(self, data):
        choice = self._random.choice
        tokens = list(_TOKEN.finditer(data))
        if not tokens or self._random.random() < 0.25:
            return self._scramble(data)
        words = [token for token in tokens if token.lastindex != 4]
        token = choice(choice((tokens, words or tokens)))
        start, end = token.span()
        match self._random.randrange(12):
            case 0 | 1 | 2 | 3 | 4:
                new = choice(self._like[token.lastindex])
            case 5 | 6 | 7:
                new = choice(_LITERALS)
            case 8:
                new = choice(self._seeds)
            case 9:
                new = choice(_TEXTS + _UNITS).encode()
            case _ if self._random.random() < 0.7:
                new = choice(_LITERALS)
            case 10:
                end = max(end, choice(tokens).end())
                new = data[start:end] * choice((0, *_REPEATS))
            case _:
                # What stands on both sides of a token, repeated, nests it.
                left, right = min(start, choice(tokens).start()), max(end, choice(tokens).end())
                times = choice(_REPEATS)
                new = data[left:start] * times + token[0] + data[end:right] * times
        return data[:start] + new + data[end:]

    def tree(self, data):
        """For a JSON list of a policy's part and an object."""
        choice = self._random.choice
        try:
            pair = orjson.loads(data)
            places = _places(pair)
            holder, key = choice(choice((places, [(pair, 0), *_places(pair[0])])))
        except (ValueError, LookupError, TypeError):
            return choice(self._seeds)
        other, other_key = choice(choice((places, _places(orjson.loads(choice(self._seeds))))))
        borrowed = orjson.loads(orjson.dumps(other[other_key]))
        match self._random.randrange(10):
            case 0 | 1 | 2 if type(holder[key]) is str:
                holder[key] = self._string(holder[key])
            case 3 if holder is not pair:
                del holder[key]
            case 4 if type(key) is str:
                anchored = f"{choice(('', '=', 'X', '^', '+', '<'))}({key})"
                holder[choice((anchored, self._string(key), str(other_key)))] = holder.pop(key)
            case 5 if type(key) is str:
                holder[str(other_key)] = borrowed
            case 6:
                holder[key] = borrowed
            case 7:
                for _ in range(choice((1, 1, 1, 22, 60))):
                    holder[key] = choice(([holder[key]], {str(key): holder[key]}))
            case _:
                holder[key] = choice(_VALUES)
        try:
            return orjson.dumps(pair)
        except orjson.JSONEncodeError:  # Too deep.
            return choice(self._seeds)

    def _string(self, text):
        return self.text(text.encode())[:6000].decode(errors="ignore")


def _places(tree):
    places, holders = [], [tree]
    for holder in holders:
        for key in holder if type(holder) is dict else range(len(holder)) if type(holder) is list else ():
            places.append((holder, key))
            holders.append(holder[key])
    return places
