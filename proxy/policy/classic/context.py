"""Context entries. Each is computed when it is first read, and sees only the entries before it."""

from typing import Final

from proxy.documents.fields import Field
from proxy.lang.inline import InlineReader, constant_reader
from proxy.lang.template.authorship import Part, of_fallback, of_filter, of_path, of_value
from proxy.lang.template.masking import AUTHORS, Holds, TextAuthorship, gathered
from proxy.lang.template.placeholders import compile_filter, compile_path, compile_tree, compile_value, has_variables
from proxy.lang.template.references import resolve_references
from proxy.lang.template.variables import EntryWithMembers
from proxy.model.errors import EvaluationError, LookupFailed
from proxy.model.run import remembered
from proxy.model.scope import Reader, Scope
from proxy.policy.environment import Environment
from proxy.values.json import Json

_SOURCES: Final = ("variable", "configMap", "apiCall", "globalReference", "imageRegistry")


class NullVariable(EvaluationError):
    """A `variable` entry has no value."""


def compile_context(field: Field, env: Environment) -> Environment:
    return compile_entries(field, env)[0]


def compile_entries(field: Field, env: Environment) -> tuple[Environment, list[Reader]]:
    """The environment after the entries, and the keys that their values have in `Run.entries`."""
    keys = []
    for entry in field:
        entry.only("name", *_SOURCES)
        name = entry["name"].required().text()
        if name in ("request", "element", "elementIndex"):
            raise entry["name"].error(f'"{name}" is a built-in variable')
        if sum(bool(entry[source]) for source in _SOURCES) != 1:
            raise entry.error(f"an entry needs exactly one of {', '.join(_SOURCES)}")
        members = None
        if entry["variable"]:
            compute = _variable(entry["variable"].only("value", "jmesPath", "default"), name, env)
        elif entry["imageRegistry"]:
            from proxy.policy.classic.images.registry_entry import RegistryEntry

            image = RegistryEntry(entry["imageRegistry"], name, env)
            compute, members = env.names.presettable(name, image.read), image.members
        else:
            from proxy.policy.classic.lookup_entries import compile_lookup_entry  # Most policies fetch nothing.

            compute = env.names.presettable(name, compile_lookup_entry(entry, name, env))
        keys.append(compute)
        read = compute if isinstance(compute, InlineReader) else remembered(compute, env.access.reveals(name))
        if members:
            read = EntryWithMembers(read, members)
        authorship = _authorship(entry, read, env)
        if authorship.masked:
            # Entries that read each other would otherwise compute these twice as often at each link.
            both = authorship.masked, gathered(authorship.inputs)
            keys += both
            masked, inputs = (remembered(each, env.access.reveals(name)) for each in both)
            authorship = authorship._replace(masked=masked, inputs=(inputs,))
        env = env.with_names(env.names.with_entry(name, read, authorship))
    return env, keys


def _authorship(entry: Field, read: Reader, env: Environment) -> TextAuthorship:
    variable, names = entry["variable"], env.names.with_fallback()
    if not variable:
        selection = next(entry[source] for source in _SOURCES if entry[source])["jmesPath"]
        return of_filter(selection, names, read) if has_variables(selection.value) else AUTHORS

    def part(field: Field) -> Part:
        resolved = Field(resolve_references(field), field.path)
        return of_value(resolved, names), compile_tree(resolved, names)

    if not any(has_variables(variable[key].value) for key in ("value", "jmesPath", "default")) and variable["value"]:
        return AUTHORS
    compute = _computation(variable, env.with_names(names)) if variable["default"] else read
    if not variable["jmesPath"].text():
        computed = part(variable["value"])[0]
    elif variable["value"]:
        computed = of_filter(variable["jmesPath"], names, compute, part(variable["value"]))
    else:
        computed = of_path(variable["jmesPath"], names, compute)
    found = of_fallback((computed, compute), part(variable["default"]), read) if variable["default"] else computed
    return found if Holds.REQUESTERS_TEXT in found.holds else AUTHORS


def _variable(field: Field, name: str, env: Environment) -> Reader:
    compute = _computation(field, env.with_names(env.names.with_fallback()) if field["default"] else env)
    default = compile_value(field["default"], env.names) if field["default"] else None
    if field["value"] and not field["jmesPath"].text():
        written = resolve_references(field["value"])
        if written is not None and not has_variables(written):
            return constant_reader(written)

    def read(scope: Scope) -> Json:
        try:
            value = compute(scope)
        except EvaluationError as error:
            if default is None or isinstance(error, LookupFailed):
                error.within(f'variable "{name}"')
                raise
            value = None
        if value is None and default is not None:
            value = default(scope)
        if value is None:
            raise NullVariable(f'variable "{name}" is null and has no default')
        return value

    return read


def _computation(field: Field, env: Environment) -> Reader:
    has_path = bool(field["jmesPath"].text())
    if not field["value"]:
        if not has_path and not field["default"]:
            raise field.error("a variable needs value or jmesPath")
        if not has_path:
            return lambda _: None
        return compile_path(field["jmesPath"], env.names, missing_is_null=bool(field["default"]))
    value = compile_value(field["value"], env.names)
    if not has_path:
        return value
    select = compile_filter(field["jmesPath"], env.names)
    return lambda scope: select(value(scope), scope)
