"""A run of JSON objects, as kubectl takes them. YAML cannot read such a run, nor the escape of an emoji."""

import json
import re
from dataclasses import dataclass, field
from typing import Final

import orjson

from proxy.documents.yaml_reader import OWNER_STEPS, Parsed, RepeatedKey, YamlError, too_deep
from proxy.documents.yaml_scalars import json_number, plain_value
from proxy.values.json import Json

_SPACE: Final = re.compile(r"\s*")
_TOKEN: Final = re.compile(r"""("(?:[^"\\]++|\\.)*+")(?=\s*+(:)?)|[][{},\n]""")


def _number(text: str) -> Json:
    number = plain_value(text)
    if type(number) is str:
        raise ValueError(f"{text[:40]} is not a number that JSON can hold")
    return json_number(number)


class _Decoder(json.JSONDecoder):
    def __init__(self) -> None:
        super().__init__(parse_int=_number, parse_float=_number, parse_constant=_number, object_pairs_hook=self._map)
        self.met_repeat = False

    def _map(self, pairs: list[tuple[str, Json]]) -> Json:
        members = dict(pairs)
        if len(members) < len(pairs):
            self.met_repeat = True
        return members


@dataclass(slots=True)
class _OpenCollection:
    step: str | int = 0
    """The key or the index that is being read."""
    key_lines: dict[str, int] = field(default_factory=dict)


def _repeated_keys(text: str, line: int) -> list[RepeatedKey]:
    """Those of one valid object that starts on this line. The decoder knows no lines."""
    repeated = []
    enclosing: list[_OpenCollection] = []
    for token in _TOKEN.finditer(text):
        if token[2]:
            inner = enclosing[-1]
            key = inner.step = json.loads(token[1])
            if key in inner.key_lines:
                owner = tuple(outer.step for outer in enclosing[: min(OWNER_STEPS, len(enclosing) - 1)])
                repeated.append(RepeatedKey(key, inner.key_lines[key], line, owner))
            inner.key_lines[key] = line
        elif token[0] == "\n":
            line += 1
        elif token[0] in ("{", "["):
            enclosing.append(_OpenCollection())
        elif token[0] in ("}", "]"):
            enclosing.pop()
        elif token[0] == "," and isinstance(enclosing[-1].step, int):
            enclosing[-1].step += 1
    return repeated


def _is_deeper(value: Json, max_depth: int) -> bool:
    level = [value]
    for _ in range(max_depth):
        level = [
            inner
            for item in level
            for inner in (item.values() if type(item) is dict else item)
            if type(inner) in (dict, list)
        ]
        if not level:
            return False
    return True


def read_objects(data: bytes, max_depth: int) -> list[Parsed] | None:
    """The objects, or None for input that is not JSON: YAML too may start with a brace."""
    found: list[Parsed] = []
    line = 1
    start = end = 0
    decoder = _Decoder()
    try:
        text = data.decode().rstrip()
        while end < len(text):
            previous, start = start, _SPACE.match(text, end).end()  # type: ignore[union-attr]
            line += text.count("\n", previous, start)
            decoder.met_repeat = False
            value, end = decoder.raw_decode(text, start)
            if type(value) is not dict:
                return None
            if _is_deeper(value, max_depth):
                raise RecursionError
            orjson.dumps(value)  # Refuses half a surrogate pair, which nothing could print.
            repeated = _repeated_keys(text[start:end], line) if decoder.met_repeat else ()
            found.append(Parsed(value, line, (len(found),), repeated))
    except RecursionError:
        raise YamlError(line, too_deep(max_depth)) from None
    except json.JSONDecodeError as error:
        if len(found) > 1:
            raise YamlError(error.lineno, f"not valid JSON: {error.msg}") from None
        return None
    except UnicodeDecodeError:
        return None
    except (ValueError, orjson.JSONEncodeError) as error:
        raise YamlError(line, f"not valid JSON: {error}") from None
    return found
