"""What one run of a rule has read and computed. None of it reaches the next run."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Final, TypeVar

from proxy.model.deferred import Deferred
from proxy.model.errors import EvaluationError, Pending
from proxy.model.lookup import Lookup, Reply, ServiceCall
from proxy.model.taint import revealed
from proxy.values.json import Json

if TYPE_CHECKING:
    from random import Random

    from proxy.model.scope import Reader, Scope

T = TypeVar("T")

_NOTHING: Final[dict[Any, Any]] = {}
"""Stands for each table until its first entry, since most runs fill none. Nothing is ever put in it."""


class Element:
    """Where a `foreach` loop stands. The loop moves it from item to item."""

    __slots__ = ("index", "taint", "value")

    index: int
    value: Json
    taint: int


class Memos:
    """The results that few rules keep. A run makes this on first use."""

    __slots__ = ("images", "list_indexes", "random", "replaced", "service_values", "to_generate")

    def __init__(self) -> None:
        self.images: Json = None
        """The `images` variable."""
        self.list_indexes: dict[int, Any] = {}
        """A merge's indexes of long lists, by the list's id."""
        self.random: Random | None = None
        self.replaced: Json = None
        """What `{{ @ }}` means in a merge."""
        self.service_values: dict[ServiceCall, Json] = {}
        """Replies of services as CEL sees them."""
        self.to_generate: list[tuple[str, Json]] = []
        """What `generator.Apply` was given: each namespace, with its list of objects."""


class Run:
    __slots__ = (
        "_memos",
        "built",
        "confirmable",
        "elements",
        "entries",
        "exceptions",
        "filled",
        "parameter",
        "parameter_taint",
        "replies",
        "taint",
        "texts",
        "used",
        "variables",
    )

    used: bool
    """Whether there is anything to reset. Whatever leaves something behind in a run sets it."""
    taint: int
    """The marks of all that was read."""
    replies: dict[Lookup, Reply]
    confirmable: bool
    """Whether the rule read something cached."""
    exceptions: tuple[Json, ...]
    """The specs of matching exceptions that excuse only a part of the rule."""
    elements: tuple[Element, ...]
    """One for each enclosing `foreach`, outermost first."""
    parameter: Json
    """What `params` means."""
    parameter_taint: int
    texts: Sequence[str]
    """The strings and names that placeholders give to the JMESPath expression that is running."""
    entries: "dict[Reader, tuple[Json, int]]"
    """The value and marks of each context entry, by the function that computes it."""
    variables: dict[object, Any]
    """CEL variables. `LazyValue` says what stands under which key."""
    built: int
    """Bytes of strings, lists and maps that CEL has made. `build_budget` counts them."""
    filled: int
    """Characters that placeholders have filled in. `build_budget` counts them."""
    _memos: Memos | None

    def __init__(self) -> None:
        self.replies, self.texts = _NOTHING, ()
        self.reset()

    def reset(self) -> None:
        if self.replies:
            self.replies.clear()  # A caught error's traceback may refer to it until the next collection.
        self.used = self.confirmable = False
        self.taint = self.parameter_taint = self.built = self.filled = 0
        self.replies = self.entries = self.variables = _NOTHING
        self.exceptions = self.elements = ()
        self.parameter = self._memos = None

    def reset_keeping_replies(self) -> None:
        """For a rule that runs again from its start."""
        replies, confirmable = self.replies, self.confirmable
        self.replies = _NOTHING
        self.reset()
        self.replies, self.confirmable, self.used = replies, confirmable, True

    def forget_computed(self) -> None:
        """For a body that runs again on other input. What was read stays, and so do its marks."""
        self.entries = self.variables = _NOTHING
        self.built = self.filled = 0
        self._memos = None

    def mark(self, marks: int) -> None:
        """Notes that the rule has read a value with these marks."""
        self.taint |= marks
        self.used = True

    def keep_replies(self, replies: Mapping[Lookup, Reply]) -> None:
        if self.replies is _NOTHING:
            self.replies, self.used = {}, True
        self.replies.update(replies)

    def drop_cached_replies(self) -> list[Lookup]:
        cached = [lookup for lookup, reply in self.replies.items() if reply.cached]
        for lookup in cached:
            del self.replies[lookup]
        return cached

    def keep_entry(self, compute: "Reader", value: Json, marks: int) -> None:
        if self.entries is _NOTHING:
            self.entries, self.used = {}, True
        self.entries[compute] = value, marks

    def forget_entries(self, computes: "Sequence[Reader]") -> None:
        for compute in computes:
            self.entries.pop(compute, None)

    def forget_variables(self) -> None:
        """They are computed again when next read. Replies are kept, so the same lookup is not made twice."""
        self.variables = _NOTHING

    def take_parameter(self, value: Json, marks: int) -> None:
        self.forget_computed()
        self.parameter, self.parameter_taint, self.used = value, marks, True

    def enter_loop(self, taint: int) -> Element:
        element = Element()
        element.taint = taint
        self.elements += (element,)
        return element

    def leave_loop(self) -> None:
        self.elements = self.elements[:-1]

    def excusing(self, exceptions: tuple[Json, ...], work: "Callable[[Scope], T]", scope: "Scope") -> T:
        outer, self.exceptions = self.exceptions, exceptions
        try:
            return work(scope)
        finally:
            self.exceptions = outer

    def with_texts(self, texts: Sequence[str], evaluate: Callable[..., T], arguments: Sequence[Json]) -> T:
        outer, self.texts = self.texts, texts
        try:
            return evaluate(*arguments)
        finally:
            self.texts = outer

    def memos(self) -> Memos:
        if self._memos is None:
            self._memos, self.used = Memos(), True
        return self._memos

    def images(self, find: "Reader", scope: "Scope") -> Json:
        memos = self.memos()
        if memos.images is None:
            memos.images = find(scope)
        return memos.images

    def random(self, seed: Callable[[], str]) -> "Random":
        from random import Random  # Few policies need it.

        memos = self.memos()
        if memos.random is None:
            memos.random = Random(seed())
        return memos.random

    def service_value(self, call: ServiceCall, convert: Callable[[], Json]) -> Json:
        values = self.memos().service_values
        if call not in values:
            values[call] = convert()
        return values[call]

    def generate(self, namespace: str, objects: Json) -> None:
        self.memos().to_generate.append((namespace, objects))

    def take_generated(self) -> list[tuple[str, Json]]:
        memos = self.memos()
        taken, memos.to_generate = memos.to_generate, []
        return taken

    def replacing(self, value: Json) -> None:
        self.memos().replaced = value


class LazyValue:
    """Computed when a run first reads it, and remembered in `Run.variables`.

    Generated code looks there under this object, where only a value without marks is kept. One that may have marks,
    or that failed, is a Deferred under its reader.
    """

    def __init__(self, make_reader: "Callable[[], Reader]", *, fetches: bool) -> None:
        self._make_reader = make_reader
        self._read: Reader | None = None
        self.fetches = fetches

    def compute(self, scope: "Scope") -> Json:
        run, read = scope.run, self._read
        if read is None:
            read = self._read = self._make_reader()
        variables = run.variables
        if variables is _NOTHING:
            variables = run.variables = {}
            run.used = True
        elif read in variables:
            return variables[read].read()
        if self.fetches:
            variables[read] = Deferred(read, scope)
            return variables[read].read()
        try:
            value = variables[self] = read(scope)
        except EvaluationError:
            # Otherwise variables that each read the one before twice would take exponential time to fail.
            variables[read] = Deferred(read, scope)
            raise
        return value


def fetch(scope: "Scope", lookup: Lookup, entry: str, marks: int = 0) -> Json:
    """The value of an authorized lookup, which carries `marks`. Raises Pending when it is not at hand."""
    run = scope.run
    replies, reply = run.replies, None
    if replies:
        reply = replies.get(lookup)
        if reply is None and len(replies) >= scope.host.max_lookups:
            scope.check_lookup_count(1)
    if reply is None:
        reply = scope.host.peek(lookup, scope)
        if reply is None:
            raise Pending([lookup])
        if replies is _NOTHING:
            run.replies, run.used = {lookup: reply}, True
        else:
            replies[lookup] = reply
    if reply.cached:
        run.confirmable = True
    if reply.failure is not None:
        raise scope.failure_of(entry, reply.failure, reply.cause)
    run.taint |= marks | reply.taint
    return reply.value


def remembered(compute: "Reader", reveal: bool) -> "Reader":
    """The reader of a context entry, which a run computes once. Every read brings the marks of the value."""

    def read(scope: "Scope") -> Json:
        run = scope.run
        if compute in run.entries:
            value, marks = run.entries[compute]
            run.taint |= marks
            return value
        if run.taint or reveal:
            value, marks = traced(scope, compute, reveal)
        else:  # As is usual, so there are no earlier marks to set aside.
            value, marks = compute(scope), run.taint
        if run.entries is _NOTHING:
            run.entries, run.used = {}, True
        run.entries[compute] = value, marks
        return value

    return read


def traced(
    scope: "Scope", read: "Callable[[Scope], T]", reveal: bool = False, reveal_error: bool = False
) -> tuple[T, int]:
    """A value, and the marks of what was read to make it. The run keeps these beside the marks that it had.

    Redaction rests on this: it is the only place that sets marks aside or takes any away. With `reveal` the value is
    one that the policy's author has revealed, and with `reveal_error` so is an error in computing it.
    """
    run = scope.run
    outer, run.taint = run.taint, 0
    try:
        value = read(scope)
        if reveal:
            run.taint = revealed(run.taint)
        return value, run.taint
    except BaseException:
        if reveal_error:
            run.taint = revealed(run.taint)
        raise
    finally:
        run.taint |= outer
