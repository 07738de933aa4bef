"""A part of `serve` that runs in the background and reports metrics."""

from collections.abc import Callable, Iterable
from typing import Protocol

from proxy.kube.reconciler import Task
from proxy.model.sample import Sample


class Component(Protocol):
    async def run(self) -> None: ...

    def samples(self) -> Iterable[Sample]: ...


class Job:
    """A component made of a task, and perhaps of the metrics that go with it."""

    def __init__(self, task: Task, samples: Callable[[], Iterable[Sample]] = tuple) -> None:
        self._task = task
        self._samples = samples

    async def run(self) -> None:
        await self._task()

    def samples(self) -> Iterable[Sample]:
        return self._samples()
