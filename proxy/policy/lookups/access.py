"""The one door through which a policy's lookups go: what it may read, and how the result is marked."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Final

from proxy.documents.fields import Fault, Field, FieldError
from proxy.model.errors import Abort
from proxy.model.facts import ApiRead
from proxy.model.lookup import ApiCall, ApiPath, GlobalRead, Lookup, ServiceCall
from proxy.model.rule import Policy
from proxy.model.scope import Reader, Scope
from proxy.model.taint import FROM_CLUSTER, FROM_SECRET, FROM_SERVICE, NO_EGRESS
from proxy.policy.facts import FactRecorder
from proxy.policy.lookups.api_path import PathRefused, check_parts
from proxy.policy.lookups.confinement import holds_secrets, refusal
from proxy.policy.lookups.projection import Projection
from proxy.policy.options import CompileOptions
from proxy.values.go.duration import parse_duration
from proxy.values.json import Json
from proxy.values.suggest import suggestion

REVEAL: Final = "admission-proxy/reveal"
CACHE: Final = "admission-proxy/cache"

_LOOKUP_KEYS: Final = ("configMap", "apiCall", "globalReference", "imageRegistry")
_NO_SERVICES: Final = "a namespaced policy cannot call services"
_NO_GLOBALS: Final = "a namespaced policy cannot read global context"


def refused(entry: str, reason: str) -> Abort:
    """What ends a rule whose lookup is not allowed. `reason` must quote no value."""
    return Abort(f'lookup "{entry}" was refused: {reason}')


class Access:
    """Bound to one policy. Problems with its `reveal` and `cache` annotations are added to `policy.problems`."""

    def __init__(self, policy: Policy, options: CompileOptions, recorder: FactRecorder) -> None:
        self._recorder = recorder
        self.tenant = policy.namespace
        self.home = self.tenant or options.sidecar_namespace
        """The only namespace that it may read, if there is such a bound."""
        self._sidecar = options.sidecar_namespace
        self._revealed: set[str] = set()
        self._max_ages: dict[str, float] = {}
        self._usual_age: float | None = None
        for name, read in ((REVEAL, self._read_reveal), (CACHE, self._read_cache)):
            if name in policy.annotations:
                try:
                    read(Field(policy.annotations[name], ("metadata", "annotations", name)), policy)
                except FieldError as error:
                    if error.problem not in policy.problems:
                        policy.problems.append(error.problem)

    def reveals(self, entry: str) -> bool:
        return entry in self._revealed

    def max_age(self, entry: str) -> float:
        """How old a tag's digest may be. Unless the policy says otherwise, the registry is asked each time."""
        return self._max_ages.get(entry, 0)

    def check_api(self, field: Field, outline: ApiPath, method: str = "GET") -> None:
        """At load: raises FieldError if no value could make this call legal. Unknown parts hold `HOLE`."""
        if reason := refusal(outline, method, self.tenant, self._sidecar):
            raise field.error(reason, Fault.UNSAFE)
        self._recorder.note_read(ApiRead(field.path, outline, method))

    def check_service(self, field: Field) -> None:
        if self.tenant:
            raise field.error(_NO_SERVICES, Fault.UNSAFE)

    def check_global(self, field: Field) -> None:
        if self.tenant:
            raise field.error(_NO_GLOBALS, Fault.UNSAFE)

    def check_outgoing(self, entry: str, marks: int) -> None:
        """Refuses a call that is built from values with these marks, if they must not leave."""
        if marks & NO_EGRESS:
            raise refused(entry, f"it would send data from a Secret that {REVEAL} does not name")

    def read_api(self, scope: Scope, entry: str, path: ApiPath, method: str = "GET", body: bytes | None = None) -> Json:
        call, marks = self._authorized(entry, path, method)
        return self._fetch(scope, entry, call if body is None else call._replace(body=body), marks)

    def read_stored(self, scope: Scope, entry: str, path: ApiPath) -> Json:
        """A live read of a source or a target, which `StoredObjects` has confined to what the policy may write."""
        try:
            call = ApiCall(check_parts(path), self.tenant, max_age=None if holds_secrets(path) else 0)
        except PathRefused as error:
            raise refused(entry, str(error)) from None
        return scope.fetch(call, entry, FROM_CLUSTER)

    def always_read_live(self) -> None:
        """For a policy that copies what it reads. A stale source would leave stale copies, with no event to come."""
        self._usual_age = 0

    def getter(self, entry: str, path: ApiPath) -> Reader:
        """`read_api` for a GET that is made often. The path is authorized here, once."""
        call, marks = self._authorized(entry, path, "GET")
        if entry in self._revealed:
            return lambda scope: _fetch_revealed(scope, entry, call, marks)
        return lambda scope: scope.fetch(call, entry, marks)

    def call_service(self, scope: Scope, entry: str, call: ServiceCall) -> Json:
        if self.tenant:
            raise refused(entry, _NO_SERVICES)
        if entry in self._max_ages:
            call = call._replace(max_age=self._max_ages[entry])
        return self._fetch(scope, entry, call, FROM_SERVICE)

    def read_global(
        self, scope: Scope, entry: str, name: str, projection: str = "", *, may_be_absent: bool = False
    ) -> Json:
        if self.tenant:
            raise refused(entry, _NO_GLOBALS)
        read = GlobalRead(name, projection, self._max_ages.get(entry), may_be_absent)
        value = self._fetch(scope, entry, read, FROM_CLUSTER)
        return value.value(scope) if type(value) is Projection else value

    def _authorized(self, entry: str, path: ApiPath, method: str) -> tuple[ApiCall, int]:
        try:
            return _authorize(path, method, self.tenant, self._sidecar, self._max_ages.get(entry, self._usual_age))
        except PathRefused as error:
            raise refused(entry, str(error)) from None

    def _fetch(self, scope: Scope, entry: str, lookup: Lookup, marks: int) -> Json:
        if entry in self._revealed:
            return _fetch_revealed(scope, entry, lookup, marks)
        return scope.fetch(lookup, entry, marks)

    def _read_reveal(self, annotation: Field, policy: Policy) -> None:
        self._revealed = {_known_entry(annotation, name, policy, fetching=False) for name in _items(annotation)}

    def _read_cache(self, annotation: Field, policy: Policy) -> None:
        for item in _items(annotation):
            name, _, age = item.partition("=")
            nanoseconds = parse_duration(age.strip())
            if nanoseconds is None or nanoseconds < 0:
                raise annotation.error(f'"{item}" is not an entry and an age, such as "quota=30s"')
            self._max_ages[_known_entry(annotation, name.strip(), policy, fetching=True)] = nanoseconds / 1e9


def _fetch_revealed(scope: Scope, entry: str, lookup: Lookup, marks: int) -> Json:
    value, _ = scope.traced(lambda scope: scope.fetch(lookup, entry, marks), reveal=True)
    return value


@lru_cache(maxsize=2048)
def _authorize(path: ApiPath, method: str, tenant: str, sidecar: str, max_age: float | None) -> tuple[ApiCall, int]:
    """The call and the marks of its reply. Raises PathRefused."""
    if reason := refusal(check_parts(path), method, tenant, sidecar):
        raise PathRefused(reason)
    if holds_secrets(path):
        return ApiCall(path, tenant, method), FROM_SECRET
    return ApiCall(path, tenant, method, None, max_age), FROM_CLUSTER


def _items(annotation: Field) -> list[str]:
    return [item.strip() for item in annotation.text().split(",") if item.strip()]


def _known_entry(annotation: Field, name: str, policy: Policy, *, fetching: bool) -> str:
    entries = _entries(policy.document.get("spec"))
    known = sorted({entry for entry, may_fetch in entries if may_fetch or not fetching})
    if name not in known:
        what = "lookup" if fetching else "context entry or variable"
        raise annotation.error(f'"{name}" names no {what} of this policy{suggestion(name, known)}')
    return name


def _entries(value: Json, key: str = "") -> Iterator[tuple[str, bool]]:
    """The name of each context entry and CEL variable, and whether it may fetch."""
    if type(value) is list:
        for item in value:
            yield from _entries(item, key)
    elif type(value) is dict:
        if key in ("context", "variables") and type(value.get("name")) is str:
            yield value["name"], key == "variables" or any(each in value for each in _LOOKUP_KEYS)
        for inner, item in value.items():
            yield from _entries(item, inner)
