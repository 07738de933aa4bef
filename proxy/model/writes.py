"""What a rule wants done to stored objects, and what it says about itself beforehand. No rule writes anything."""

from dataclasses import dataclass
from typing import Final, NamedTuple

from proxy.model.lookup import ApiPath
from proxy.values.json import Json, text_at

ORIGIN_LABEL_PREFIX: Final = "generate.kyverno.io/"
"""Of the labels that say which policy and trigger a generated object comes from."""


class ObjectId(NamedTuple):
    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str = ""

    @classmethod
    def of(cls, value: Json) -> "ObjectId":
        namespace, name, uid = (text_at(value, "metadata", key) for key in ("namespace", "name", "uid"))
        return cls(text_at(value, "apiVersion"), text_at(value, "kind"), namespace, name, uid)

    def __str__(self) -> str:
        return "/".join(filter(None, (self.kind, self.namespace, self.name)))


class WantedObject(NamedTuple):
    value: Json
    """Whole, with its apiVersion, kind and name. It has none of the metadata that the API server sets, and none of the
    labels that say whose it is. It has a namespace only if its kind does, and a copy has no status."""
    source: ObjectId | None = None
    """The object that it is a copy of."""


class TargetChange(NamedTuple):
    stored: Json
    """As it was read, with its uid and resourceVersion."""
    changed: Json
    path: ApiPath
    """Where it was read and is to be written, with the subresource if there is one."""


class Wanted(NamedTuple):
    """All that a rule wants for one trigger. What it does not list is not wanted, unless its outcome is an error."""

    objects: tuple[WantedObject, ...] = ()
    changes: tuple[TargetChange, ...] = ()
    """A target that already is as the rule wants it has none."""
    deletes: bool = False
    """Whether the request's object is to be deleted."""
    missing: tuple[ApiPath, ...] = ()
    """The sources and targets that the rule names, and that a live read did not find."""


NOTHING_WANTED: Final = Wanted()


class KindUse(NamedTuple):
    """Objects that a rule writes or copies. A part that only a request can tell holds `HOLE`."""

    api_version: str
    """It holds a wildcard where the policy leaves the group or the version open, and is then as `*/v1` or `*`."""
    kind: str
    """A kind or a plural name, as in `Target`."""
    namespace: str
    """Empty for every namespace, or for a kind that has none."""
    subresource: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class WriteFacts:
    written: tuple[KindUse, ...] = ()
    """What it makes, changes or deletes, as far as its text tells."""
    cloned: tuple[KindUse, ...] = ()
    destination: str = ""
    """It changes with an edit of what a classic rule's objects are called or copied from. The old ones then stay."""
    synchronize: bool = False
    on_requests: bool = True
    """Whether a write of a trigger sets it off. False under `admission: false`."""
    on_existing: bool = False
    """Whether it also runs for the triggers that were there before it."""
    orphans: bool = False
    """Whether synchronized objects stay when the rule or its policy goes."""
    follows_trigger: bool = False
    """Whether synchronized objects go when their trigger is deleted. A rule that matches DELETE runs instead."""
    changes_trigger: bool = False
    """Whether the only target of a mutation is the trigger itself."""
    skips_own_writes: bool = True
    server_side_apply: bool = False
    needs_requester: bool = False
    """Whether it matches by, or reads, the user, groups or roles of the request."""
    needs_old_object: bool = False
    schedule: str = ""
    """In cron's syntax, for a rule that deletes."""
    propagation: str = ""
    """Foreground, Background or Orphan. Empty for the kind's default."""
