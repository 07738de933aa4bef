"""The functions on optional values. `or`, `orValue` and `.?` are special forms."""

from typing import Final

from proxy.lang.cel.containers import NONE, content
from proxy.lang.cel.library.times import EARLIEST
from proxy.lang.cel.overloads import Library
from proxy.lang.cel.values import Duration, Optional, Timestamp, Value
from proxy.model.build_budget import SLOT, build
from proxy.model.errors import EvaluationError
from proxy.model.scope import Scope
from proxy.values.json import MISSING

LIBRARY: Final = Library()

LIBRARY.add("optional.of", (object,), Optional, Optional)
LIBRARY.add("optional.none", (), Optional, lambda: NONE)
LIBRARY.add(".hasValue", (Optional,), bool, lambda optional: optional.value is not MISSING)
LIBRARY.add(".first", (list,), Optional, lambda items: Optional(items[0]) if items else NONE)
LIBRARY.add(".last", (list,), Optional, lambda items: Optional(items[-1]) if items else NONE)


@LIBRARY.define("optional.ofNonZeroValue", object, returns=Optional)
def _of_non_zero(value: Value) -> Optional:
    return Optional(value) if value and value not in (Duration(0), Timestamp(EARLIEST)) else NONE


@LIBRARY.define(".value", Optional, returns=object)
def _value(optional: Optional) -> Value:
    if optional.value is MISSING:
        raise EvaluationError("optional.none() dereference")
    return optional.value


@LIBRARY.define("optional.unwrap .unwrapOpt", list, returns=list, scoped=True)
def _unwrap(scope: Scope, items: list[Value]) -> list[Value]:
    build(scope, SLOT * len(items))
    return [item.value for item in scope.each(items) if content("optional.unwrap", item) is not MISSING]
