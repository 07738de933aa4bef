"""The kinds that a GeneratingPolicy makes, as far as its text tells. Only a run can tell them all."""

import re
from collections.abc import Iterator

from proxy.documents.fields import Field
from proxy.lang.cel.parser import parse
from proxy.lang.cel.syntax import Form, Syntax
from proxy.model.lookup import HOLE
from proxy.model.writes import KindUse
from proxy.policy.environment import Environment
from proxy.values.json import Json, text_at


def note_generated_kinds(spec: Field, documents: list[Json], env: Environment) -> None:
    """For a policy whose expressions have compiled. `documents` are those of its templates."""
    namespace = env.policy.namespace or HOLE
    generating = [entry["expression"].text() for entry in spec["generate"] if entry["expression"].value]
    variables = {entry["name"].text(): entry["expression"].text() for entry in spec["variables"]}
    built = [each for text in (*variables.values(), *generating) for each in _object_literals(parse(text))]
    for document in (*documents, *built):
        api_version, kind = text_at(document, "apiVersion"), text_at(document, "kind")
        if api_version and kind and "((" not in api_version + kind:
            env.recorder.note_write(KindUse(api_version, kind, namespace))
    whole = {name for text in generating for name in re.findall(r"variables\.(\w++)(?:\.items)?\s*[,\])]", text)}
    for text in (*generating, *(variables[name] for name in sorted(whole & variables.keys()))):
        for api_version, resource, origin in whole_fetches(parse(text)):
            env.recorder.note_write(KindUse(api_version, resource, env.policy.namespace or origin), cloned=True)
            env.recorder.note_write(KindUse(api_version, resource, namespace))


def _object_literals(syntax: Syntax) -> Iterator[Json]:
    """The outermost maps that have metadata, with those of their members that are plain text."""
    if syntax.form is Form.MAP:
        members = dict(zip(map(_text, syntax.parts[::2]), map(_text, syntax.parts[1::2]), strict=True))
        if "metadata" in members:
            yield members
            return
    for part in syntax.parts:
        yield from _object_literals(part)


def whole_fetches(syntax: Syntax) -> Iterator[tuple[str, str, str]]:
    """The apiVersion, plural and namespace of each read whose result is used whole."""
    if syntax.form is Form.METHOD and syntax.parts[0].dotted == "resource" and syntax.value.lower() in ("get", "list"):
        api_version, resource, namespace, *_ = *map(_text, syntax.parts[1:]), None, None, None
        if api_version and resource:
            yield api_version, resource, HOLE if namespace is None else namespace
    elif syntax.form is not Form.MAP and (syntax.form is not Form.SELECT or syntax.value == "items"):
        for part in syntax.parts:
            yield from whole_fetches(part)


def _text(syntax: Syntax) -> str | None:
    if syntax.form is Form.CALL and syntax.value in ("dyn", "string") and len(syntax.parts) == 1:
        return _text(syntax.parts[0])
    return syntax.value if syntax.form is Form.LITERAL and type(syntax.value) is str else None
