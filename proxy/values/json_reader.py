"""A run of JSON objects, as kubectl takes them. YAML cannot read such a run, nor the escape of an emoji."""

import json
import re
from typing import Final

import orjson

from proxy.values.data import Json
from proxy.values.yaml_reader import Parsed, YamlError, too_deep
from proxy.values.yaml_scalars import json_number, plain_value

_SPACE: Final = re.compile(r"\s*")


def _number(text: str) -> Json:
    number = plain_value(text)
    if type(number) is str:
        raise ValueError(f"{text[:40]} is not a number that JSON can hold")
    return json_number(number)


_DECODER: Final = json.JSONDecoder(parse_int=_number, parse_float=_number, parse_constant=_number)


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
    try:
        text = data.decode().rstrip()
        while end < len(text):
            previous, start = start, _SPACE.match(text, end).end()  # type: ignore[union-attr]
            line += text.count("\n", previous, start)
            value, end = _DECODER.raw_decode(text, start)
            if type(value) is not dict:
                return None
            if _is_deeper(value, max_depth):
                raise RecursionError
            orjson.dumps(value)  # Refuses half a surrogate pair, which nothing could print.
            found.append(Parsed(value, line, (len(found),)))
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
