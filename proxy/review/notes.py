"""Finding and removing the note that `reinvocation.py` leaves in an object between two calls for one write."""

from typing import Final

from proxy.model.request import Request
from proxy.values.json import Json, text_at

NOTE_FIELD: Final = "selfLink"
NOTE_PREFIX: Final = "admission-proxy:"


def without_note(resource: Json) -> Json:
    if not note_text(resource):
        return resource
    return {**resource, "metadata": {key: value for key, value in resource["metadata"].items() if key != NOTE_FIELD}}


def hide_note(request: Request) -> None:
    """Validation judges the object as it will be stored."""
    # Every validation comes here and few objects have the field, so that is tested first, without a call.
    resource = request.object
    metadata = resource.get("metadata") if type(resource) is dict else None
    if type(metadata) is dict and NOTE_FIELD in metadata and note_text(resource):
        del metadata[NOTE_FIELD]


def note_text(resource: Json) -> str:
    text = text_at(resource, "metadata", NOTE_FIELD)
    return text if text.startswith(NOTE_PREFIX) else ""
