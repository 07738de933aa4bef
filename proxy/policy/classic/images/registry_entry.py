"""The `imageRegistry` context entry."""

from collections.abc import Mapping
from functools import partial

from proxy.documents.fields import Field
from proxy.lang.template.nested import filled_text
from proxy.lang.template.placeholders import compile_filter, compile_value
from proxy.model.scope import Reader, Scope
from proxy.policy.environment import Environment
from proxy.policy.images.image_data import NAME_FIELDS, classic_shape, read_image_data
from proxy.policy.images.references import locate, written_registries
from proxy.policy.images.registry_access import RegistryAccess
from proxy.values.json import MISSING, Json, map_at


class RegistryEntry:
    def __init__(self, field: Field, name: str, env: Environment) -> None:
        field.only("reference", "jmesPath", "imageRegistryCredentials")
        if not env.options.reads_registries:
            env.recorder.note_lookup(name)
        self._name, self._env = name, env
        self._reference = compile_value(field["reference"].required(), env.names)
        self._access = RegistryAccess(env, name, field["imageRegistryCredentials"], _registries(field["reference"]))
        self._select = compile_filter(field["jmesPath"], env.names) if field["jmesPath"].text() else None
        self._only_names = field["jmesPath"].text().strip() in NAME_FIELDS

    def read(self, scope: Scope) -> Json:
        data = self._data(scope, self._only_names)
        return self._select(data, scope) if self._select else data

    @property
    def members(self) -> Mapping[str, Reader]:
        """Read by themselves, these need neither the manifest nor its marks."""
        return {} if self._select else {name: partial(self._member, name) for name in NAME_FIELDS}

    def _member(self, name: str, scope: Scope) -> Json:
        is_given = self._name in scope.presets
        return map_at(scope.presets[self._name] if is_given else self._data(scope, True)).get(name, MISSING)

    def _data(self, scope: Scope, only_names: bool) -> Json:
        value, marks = scope.traced(self._reference)
        self._env.access.check_outgoing(self._name, marks)
        text, max_age = filled_text(value, scope), self._env.access.max_age(self._name)
        return read_image_data(scope, self._access, text, marks, max_age, classic_shape, only_names=only_names)


def _registries(reference: Field) -> frozenset[str]:
    start, has_variables, _ = reference.text().partition("{{")
    if has_variables:
        return written_registries([start])
    try:
        return frozenset({locate(start.strip()).registry})
    except ValueError as error:
        raise reference.error(str(error)) from None
