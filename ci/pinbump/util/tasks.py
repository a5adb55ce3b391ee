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
class Room:
    """What a task takes up while it runs."""

    cores: int = 0
    alone_with: frozenset[Hashable] = frozenset()  # no other task that names one of these runs meanwhile


@dataclass(eq=False)
class Task(Generic[T]):
    work: Callable[[], T]
    after: Sequence["Task[Any]"] = ()
    room: Callable[[], Room] = Room  # asked once the tasks before it are done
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
    rooms: dict[Task[Any], Room] = {}
    running: dict[Future[Any], Room] = {}
    with process.threads(len(waiting) + 1) as pool:
        while waiting or running:
            for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
                future.result()
                del running[future]
            free = cores - sum(room.cores for room in running.values())
            for task in list(waiting):
                if not all(each.done and each.future not in running for each in task.after):
                    continue
                if task not in rooms:
                    rooms[task] = task.room()
                room = rooms[task]
                if any(room.alone_with & other.alone_with for other in running.values()):
                    continue
                if room.cores and min(room.cores, cores) > free:
                    free = 0  # later tasks must not keep taking the cores that it waits for
                    continue
                free -= room.cores
                waiting.remove(task)
                task.future = pool.submit(task.work)
                running[task.future] = room


class Crowd:
    """Tells each of several threads what else ran while it did."""

    def __init__(self) -> None:
        self._present: dict[object, tuple[str, set[str]]] = {}
        self._changing = threading.Lock()

    @contextlib.contextmanager
    def joined(self, kind: str) -> Iterator[set[str]]:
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
