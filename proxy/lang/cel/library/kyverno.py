"""Kyverno's libraries that fetch nothing. Where JMESPath has the same function, that one does the work."""

import importlib
from collections.abc import Callable
from typing import Any, Final

from proxy.lang.cel.containers import index
from proxy.lang.cel.doubles import with_doubles
from proxy.lang.cel.library.export import to_json
from proxy.lang.cel.library.numbers import round_half_away
from proxy.lang.cel.library.times import EARLIEST, timestamp_text
from proxy.lang.cel.overloads import Library
from proxy.lang.cel.values import Duration, Timestamp, Value, no_overload
from proxy.model.build_budget import ITEM, build
from proxy.model.errors import EvaluationError
from proxy.model.scope import Scope
from proxy.values.go.duration import SECOND
from proxy.values.go.format import go_json
from proxy.values.json import Json

LIBRARY: Final = Library()


@LIBRARY.define("parseServiceAccount", str, returns=dict, scoped=True)
def _service_account(scope: Scope, username: str) -> dict[str, str]:
    build(scope, len(username))
    parts = username.split(":", 3)
    is_account = len(parts) == 4 and parts[:2] == ["system", "serviceaccount"]
    namespace, name = parts[2:] if is_account else ("", "")
    return {"Name": name, "Namespace": namespace}


@LIBRARY.define("listObjToMap", list, list, str, str, returns=dict, scoped=True)
def _lists_to_map(scope: Scope, keyed: list[Value], valued: list[Value], key: str, value: str) -> dict[str, Value]:
    if len(keyed) != len(valued):
        raise EvaluationError("listObjToMap takes two lists of the same length")
    build(scope, ITEM * len(keyed))
    made = {}
    for first, second in zip(scope.each(keyed), valued, strict=True):
        name = index(first, key)
        if type(name) is not str or type(second) is not dict:
            raise no_overload("listObjToMap", name, second)
        made[name] = second.get(value)
    return made


@LIBRARY.define("math.round", float, int, returns=float)
def _round(number: float, places: int) -> float:
    if abs(places) > 308:
        raise EvaluationError("math.round takes at most 308 places")
    shift = 10.0**places
    return round_half_away(number * shift) / shift


@LIBRARY.define("json.marshal", object, returns=str, scoped=True)
def _marshal(scope: Scope, value: Value) -> str:
    text = go_json(to_json(scope, value))
    build(scope, len(text))
    return text


def _shared(module: str, name: str) -> Callable[..., Any]:
    """Imported on first use: some bring in cryptography or YAML."""
    function: Callable[..., Any] = getattr(importlib.import_module(f"proxy.lang.jmespath.functions.{module}"), name)
    return function


def _add_digest(name: str) -> None:
    def run(scope: Scope, text: str) -> Value:
        scope.spend(len(text) >> 8)
        return _shared("encodings", name)(text)

    LIBRARY.add(f"{name} hash.{name}", (str,), str, run, scoped=True)


def _add_reader(name: str, read: Callable[[Scope, str], Json]) -> None:
    def run(scope: Scope, text: str) -> Value:
        build(scope, 32 * len(text))  # What `[{},{},{}]` takes once it is read.
        return with_doubles(scope, read(scope, text))

    LIBRARY.add(name, (str,), object, run, scoped=True)


@LIBRARY.define("random", returns=str, scoped=True)
@LIBRARY.define("random", str, returns=str, scoped=True)
def _random(scope: Scope, pattern: str = "[0-9a-z]{8}") -> Value:
    text = _shared("random_text", "random")(scope, pattern)
    build(scope, len(text))
    return text


@LIBRARY.define("time.truncate", Timestamp, Duration, returns=Timestamp)
def _truncate(moment: Timestamp, step: Duration) -> Timestamp:
    return Timestamp(moment.nanos - (moment.nanos - EARLIEST) % max(step.nanos, 1), moment.offset)


for _name in ("md5", "sha1", "sha256"):
    _add_digest(_name)
_add_reader("json.unmarshal", lambda scope, text: _shared("encodings", "parse_json")(scope, text))
_add_reader("yaml.parse", lambda scope, text: _shared("encodings", "parse_yaml")(scope, text))
_add_reader("x509.decode", lambda _, text: _shared("certificates", "x509_decode")(text))
LIBRARY.add("time.now", (), Timestamp, lambda scope: Timestamp(int(scope.now() * SECOND)), scoped=True)
LIBRARY.add("time.toCron", (Timestamp,), str, lambda moment: _shared("times", "time_to_cron")(timestamp_text(moment)))
