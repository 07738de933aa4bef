"""What the listeners serve: probes and metrics, and on the webhook's port the reviews."""

from collections.abc import Callable, Mapping
from typing import Final

from proxy.server.http.connection import Connection, Page
from proxy.server.review_metrics import Exposition
from proxy.server.review_queue import ReviewQueue
from proxy.server.routes import Route, Router

_CALLER_REFUSED: Final = Page(403, b"the path lacks the current token of our webhook configurations\n")
# The API server tries again, and a new connection may reach another replica.
_CALLER_UNKNOWN: Final = Page(
    503, b"this replica cannot check the caller yet\n", headers="Retry-After: 1\r\nConnection: close\r\n"
)


class Health:
    def __init__(self, conditions: Mapping[str, Callable[[], bool]]) -> None:
        """`conditions` are what readiness waits for, by the words for their lack."""
        self._conditions = conditions
        self.stopping = False

    @property
    def lacking(self) -> list[str]:
        return [lack for lack, met in self._conditions.items() if not met()]

    def pages(self) -> dict[str, Callable[[], Page]]:
        return {"/healthz": lambda: Page(200, b"ok\n"), "/readyz": self._readiness}

    def _readiness(self) -> Page:
        reasons = ["shutting down"] if self.stopping else self.lacking
        return Page(503, f"not ready: {'; '.join(reasons)}\n".encode()) if reasons else Page(200, b"ok\n")


class _Pages:
    find_route: Callable[[str], Route | None]

    def __init__(self, pages: Mapping[str, Callable[[], Page]]) -> None:
        self._pages = pages

    def page(self, method: str, target: str) -> Page:
        render = self._pages.get(target.partition("?")[0])
        if render is not None:
            if method in ("GET", "HEAD"):
                return render()
            return Page(405, b"use GET\n", headers="Allow: GET, HEAD\r\n")
        if self.find_route(target):
            return Page(405, b"POST an AdmissionReview\n", headers="Allow: POST\r\n")
        return Page(404, b"no such path\n")


class WebhookSite(_Pages):
    def __init__(self, router: Router, turns: ReviewQueue, health: Health) -> None:
        super().__init__(health.pages())
        self.find_route = router.find
        self.submit: Callable[[Connection], None] = turns.submit
        self._callers = router.callers

    def page(self, method: str, target: str) -> Page:
        callers = self._callers
        if callers is None or target.partition("?")[0] in self._pages or callers.admit(target) is not None:
            return super().page(method, target)
        # Never a 404, by which the leader knows a replica that takes no token.
        return _CALLER_UNKNOWN if method == "POST" and callers.refuse(target) else _CALLER_REFUSED


class MetricsSite(_Pages):
    def __init__(self, exposition: Exposition, health: Health) -> None:
        content_type = "text/plain; version=0.0.4; charset=utf-8"
        super().__init__({**health.pages(), "/metrics": lambda: Page(200, exposition.render(), content_type)})
        self.find_route = lambda _: None
