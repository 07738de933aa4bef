"""What a service's HTTP status means to a lookup."""

from typing import Final

from proxy.model.lookup import LookupFailure, Reply, ServiceCall
from proxy.values.json import Json

_FAILURES: Final = {
    401: LookupFailure.FORBIDDEN,
    403: LookupFailure.FORBIDDEN,
    404: LookupFailure.NOT_FOUND,
    410: LookupFailure.NOT_FOUND,
}


def failure_for(status: int, *, any_status: bool) -> Reply | None:
    """None if the body is to be read."""
    if status // 100 == 3:
        return Reply(failure=LookupFailure.BAD_REPLY, cause=f"HTTP {status}, and redirects are not followed")
    if status // 100 != 2 and not any_status:
        return Reply(failure=_FAILURES.get(status, LookupFailure.UNAVAILABLE), cause=f"HTTP {status}")
    return None


def value_for(call: ServiceCall, status: int, body: Json) -> Json:
    return {"statusCode": status, "body": body} if call.any_status else body
