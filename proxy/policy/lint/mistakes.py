"""The way in: from a policy's document to its warnings."""

from collections.abc import Sequence
from contextlib import suppress

from proxy.documents.fields import Field, FieldError
from proxy.model.lookup import HOLE
from proxy.model.rule import Policy
from proxy.policy.kind_registry import CLASSIC_GROUP
from proxy.policy.lint.deletes import check_deletes
from proxy.policy.lint.kinds import KindCheck
from proxy.policy.lint.notebook import Mistake, Notebook, NotebookFull, Topic
from proxy.policy.lint.writes import check_write_rules
from proxy.schemas.catalog import KindCatalog
from proxy.values.json import Json, text_at


def find_mistakes(
    document: Json, catalog: KindCatalog, compiled: Policy | None = None, tenant_writes: Sequence[str] = ()
) -> list[Mistake]:
    """With the compiled policy, the resources that it looks up are checked too."""
    return _examine(document, catalog, compiled, tenant_writes).mistakes


def unexplored_resources(document: Json, catalog: KindCatalog) -> set[tuple[str, str]]:
    """The group and plural of each resource that the policy names, and whose fields the catalog lacks."""
    return _examine(document, catalog, None).unexplored


def _examine(
    document: Json, catalog: KindCatalog, compiled: Policy | None, tenant_writes: Sequence[str] = ()
) -> Notebook:
    notebook = Notebook(catalog)
    is_confined = bool(compiled and compiled.namespace)
    kinds = KindCheck(notebook, namespaced_policy=is_confined)
    # A field of the wrong type, or one nested too deeply, is the compiler's to report.
    with suppress(NotebookFull, FieldError, RecursionError):
        if text_at(document, "apiVersion").partition("/")[0] == CLASSIC_GROUP:
            from proxy.policy.lint.classic_policies import check_classic_document

            check_classic_document(notebook, kinds, Field(document))
        else:
            from proxy.policy.lint.cel_policies import check_cel_policy

            check_cel_policy(notebook, kinds, Field(document))
        if compiled is not None:
            _check_lookups(notebook, kinds, compiled)
            check_deletes(notebook, compiled)
            check_write_rules(notebook, compiled, tenant_writes)
    return notebook


def _check_lookups(notebook: Notebook, kinds: KindCheck, policy: Policy) -> None:
    for rule in policy.all_rules:
        notebook.rule = rule.generated_from or rule.name
        for place, message in rule.facts.cautions:
            notebook.warn(Topic.IMAGES, Field(None, place), message)
        for read in rule.facts.reads:
            path = read.path
            if path.resource and not path.endpoint and HOLE not in path.group + path.version + path.resource:
                kinds.api_resource(Field(None, read.place), path.group, path.version, path.resource)
