"""Running steps that depend on each other, as many at once as the machine has room for."""

import contextlib
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from pinbump.util import process

T = TypeVar("T")


@dataclass(frozen=True)
class Resources:
    """What a task takes up while it runs."""

    cores: int = 0
    alone_with: frozenset[Hashable] = frozenset()  # no other task that names one of these runs meanwhile


@dataclass(eq=False)
class Task(Generic[T]):
    work: Callable[[], T]
    after: Sequence["Task[Any]"] = ()
    needs: Callable[[], Resources] = Resources  # asked once the tasks before it are done
    future: "Future[T] | None" = field(default=None, init=False)

    @property
    def done(self) -> bool:
        return self.future is not None and self.future.done()

    @property
    def result(self) -> T:
        assert self.future, "only a task that comes after this one may ask"
        return self.future.result()


def run_tasks(tasks: Iterable[Task[Any]], cores: int) -> None:
    """Earlier tasks go first. The first exception stops all of them, and is raised."""
    waiting = list(tasks)
    needs_of: dict[Task[Any], Resources] = {}
    running: dict[Future[Any], Resources] = {}
    with process.threads(len(waiting) + 1) as pool:
        while waiting or running:
            for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
                future.result()
                del running[future]
            free = cores - sum(needs.cores for needs in running.values())
            for task in list(waiting):
                if not all(each.done and each.future not in running for each in task.after):
                    continue
                if task not in needs_of:
                    needs_of[task] = task.needs()
                needs = needs_of[task]
                if any(needs.alone_with & other.alone_with for other in running.values()):
                    continue
                if needs.cores and min(needs.cores, cores) > free:
                    free = 0  # later tasks must not keep taking the cores that it waits for
                    continue
                free -= needs.cores
                waiting.remove(task)
                task.future = pool.submit(task.work)
                running[task.future] = needs


class Overlaps:
    """Tells each of several threads what else ran while it did."""

    def __init__(self) -> None:
        self._present: dict[object, tuple[Hashable, set[Hashable]]] = {}
        self._changing = threading.Lock()

    @contextlib.contextmanager
    def during(self, kind: Hashable) -> Iterator[set[Hashable]]:
        """Gives the kinds of the others, as a set that grows until the block ends."""
        token = object()
        with self._changing:
            met = {other for other, _ in self._present.values()}
            for _, theirs in self._present.values():
                theirs.add(kind)
            self._present[token] = (kind, met)
        try:
            yield met
        finally:
            with self._changing:
                del self._present[token]
