"""`image.GetMetadata`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from proxy.documents.fields import Field
from proxy.lang.cel.overloads import Overload
from proxy.lang.cel.pieces import text_pieces
from proxy.lang.cel.tree import CelNode, Op
from proxy.lang.cel.values import Value
from proxy.model.scope import Scope
from proxy.policy.cel.library.call_site import CallSite
from proxy.policy.images.image_data import NAME_FIELDS, cel_shape, read_image_data
from proxy.policy.images.references import written_registries
from proxy.policy.images.registry_access import RegistryAccess


@dataclass(frozen=True, slots=True)
class _MetadataCall:
    site: CallSite
    access: RegistryAccess
    only_names: bool = False

    def __call__(self, scope: Scope, text: str) -> Value:
        """Which of the expression's reads reached the argument is not known, so all of them count."""
        policy_access, entry = self.site.env.access, self.site.entry
        argument = self.site.arguments[0]
        marks = scope.run.taint if argument.fetches or argument.locals else 0
        policy_access.check_outgoing(entry, marks)
        given = self.access.given(scope, text)
        if given is not None:
            return given
        max_age = policy_access.max_age(entry)
        return read_image_data(scope, self.access, text, marks, max_age, cel_shape, only_names=self.only_names)


def metadata_overloads(site: CallSite, access: RegistryAccess | None = None) -> Sequence[Overload]:
    if access is None:
        start = next(iter(text_pieces(site.arguments[0])), None) if site.arguments else None
        written = [start.value] if start and start.op is Op.CONST and type(start.value) is str else []
        access = RegistryAccess(site.env, site.entry, Field(None), written_registries(written))
    return [Overload((str,), _MetadataCall(site, access), object, scoped=True, fetches=True)]


def narrow_metadata_calls(tree: CelNode) -> None:
    """A call of which only a name or the digest is selected needs neither the manifest nor its marks."""
    nodes = [tree]
    for node in nodes:
        nodes += node.parts
        if node.op is Op.SELECT and node.value[0] in NAME_FIELDS and node.parts[0].op is Op.CALL:
            name, (overload, *_) = node.parts[0].value
            if isinstance(overload.run, _MetadataCall):
                node.parts[0].value = name, [overload._replace(run=replace(overload.run, only_names=True))]
