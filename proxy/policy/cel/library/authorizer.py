"""Kubernetes' `authorizer`: what the requester may do, asked with a SubjectAccessReview."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Final

from proxy.lang.cel.overloads import Library, Overload
from proxy.lang.cel.tree import CelNode, Op, constant
from proxy.lang.cel.values import Value
from proxy.model.lookup import ApiPath
from proxy.model.scope import Scope
from proxy.policy.cel.library.call_site import CallSite
from proxy.policy.lookups.call_body import encode_body
from proxy.values.json import Json, dig, map_at, text_at

_REVIEWS: Final = ApiPath("authorization.k8s.io", "v1", "subjectaccessreviews")
_SELECTORS: Final = ("fieldSelector", "labelSelector")


@dataclass(frozen=True, slots=True)
class Question:
    cel_name: ClassVar[str] = "kubernetes.authorization.Authorizer"

    attributes: tuple[tuple[str, str], ...] = ()
    account: tuple[str, ...] = ()
    """The namespace and name of a ServiceAccount to ask about in place of the requester."""


@dataclass(frozen=True, slots=True)
class AuthorizationDecision:
    cel_name: ClassVar[str] = "kubernetes.authorization.Decision"

    allowed: bool
    reason: str = ""
    error: str = ""


def _about_the_request(scope: Scope) -> Question:
    shape, raw = scope.request.shape, scope.request.raw
    parts = (shape.group, shape.resource, shape.subresource, scope.request.namespace, text_at(raw, "name"))
    return Question(tuple(zip(("group", "resource", "subresource", "namespace", "name"), parts, strict=True)))


AUTHORIZER_NAMES: Final = {
    "authorizer": constant(Question()),
    "authorizer.requestResource": CelNode(Op.READ, Question, _about_the_request),
}
AUTHORIZER_FUNCTIONS: Final = Library()


def _add_attribute(name: str) -> None:
    def narrow(question: Question, value: str) -> Question:
        return replace(question, attributes=(*question.attributes, (name, value)))

    AUTHORIZER_FUNCTIONS.add(f".{name}", (Question, str), Question, narrow)


for _name in ("path", "group", "resource", "subresource", "namespace", "name", *_SELECTORS):
    _add_attribute(_name)
AUTHORIZER_FUNCTIONS.add(".serviceAccount", (Question, str, str), Question, lambda _, *account: Question((), account))
AUTHORIZER_FUNCTIONS.add(".allowed", (AuthorizationDecision,), bool, lambda decision: decision.allowed)
AUTHORIZER_FUNCTIONS.add(".reason", (AuthorizationDecision,), str, lambda decision: decision.reason)
AUTHORIZER_FUNCTIONS.add(".errored", (AuthorizationDecision,), bool, lambda decision: bool(decision.error))
AUTHORIZER_FUNCTIONS.add(".error", (AuthorizationDecision,), str, lambda decision: decision.error)


def authorizer_overloads(site: CallSite) -> Sequence[Overload]:
    access = site.env.access
    access.check_api(site.field, _REVIEWS, "POST")

    def check(scope: Scope, question: Question, verb: str) -> AuthorizationDecision:
        # Here the receiver holds what is sent.
        if any(argument.fetches or argument.locals for argument in site.arguments):
            access.check_outgoing(site.entry, scope.run.taint)
        body = encode_body(_review(scope, question, verb))
        status = map_at(access.read_api(scope, site.entry, _REVIEWS, "POST", body), "status")
        return AuthorizationDecision(
            status.get("allowed") is True, status.get("reason", ""), status.get("evaluationError", "")
        )

    return [Overload((Question, str), check, AuthorizationDecision, scoped=True, fetches=True)]


def _review(scope: Scope, question: Question, verb: str) -> Json:
    attributes: dict[str, Value] = {
        name: {"rawSelector": value} if name in _SELECTORS else value for name, value in question.attributes
    }
    spec = {"nonResourceAttributes" if "path" in attributes else "resourceAttributes": {**attributes, "verb": verb}}
    if question.account:
        groups = ["system:serviceaccounts", f"system:serviceaccounts:{question.account[0]}"]
        subject = {"user": ":".join(("system:serviceaccount", *question.account)), "groups": groups}
    else:
        subject = {key: dig(scope.request.raw, "userInfo", key) for key in ("uid", "groups", "extra")}
        subject["user"] = scope.request.username
    return {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": {**spec, **subject}}
