"""Runs inside a cell, and keeps a test that prints without end from filling the machine.

pytest gathers what a test prints in two files, and then reads them whole. This cuts out their middle.
What its thread calls is imported by name, where neither a mock nor gevent can replace it.
"""

import contextlib
import os
import stat
from _thread import allocate_lock, start_new_thread
from collections.abc import Generator
from os import fstat, ftruncate, lseek, read, write
from time import monotonic, sleep

import pytest

LIMIT = 4 << 20
KEPT = 64 << 10  # at each end
_TOO_BRIEF = 0.002  # seconds in which little can be printed


class Trimmer:
    def __init__(self) -> None:
        self._files: dict[int, int] | None = None  # descriptor: inode
        self._capturing = False
        self._lock = allocate_lock()

    def _start(self) -> None:
        """Before the first fixture: later the streams may lead to capfd's files, which a test reads."""
        streams = {stream: fstat(stream) for stream in (1, 2)}
        self._files = {os.dup(n): file.st_ino for n, file in streams.items() if stat.S_ISREG(file.st_mode)}
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew_lock)
        # Not through `threading`, where tests that count threads would see it.
        start_new_thread(self._keep_trimming, ())

    def _renew_lock(self) -> None:
        self._lock = allocate_lock()

    def _keep_trimming(self) -> None:
        while True:
            sleep(0.2)
            with self._lock:
                if self._capturing:
                    self._trim()

    def _trim(self) -> None:
        for file, inode in (self._files or {}).items():
            # A test may close every descriptor, and the number may then be another file's.
            with contextlib.suppress(OSError):
                if (status := fstat(file)).st_size > LIMIT and status.st_ino == inode:
                    lseek(file, status.st_size - KEPT, os.SEEK_SET)
                    end = read(file, KEPT)
                    ftruncate(file, KEPT)
                    lseek(file, 0, os.SEEK_END)
                    write(file, b"\n[pinbump cut this output]\n" + end)

    def _phase(self) -> Generator[None, None, None]:
        if self._files is None:
            self._start()
        self._capturing, started = True, monotonic()
        yield
        with self._lock:
            self._capturing = False
            if not 0 < monotonic() - started < _TOO_BRIEF:  # a frozen clock tells nothing
                self._trim()

    # As the innermost wrappers, these run while pytest's capture is on.
    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, None, None]:
        if isinstance(collector, pytest.File):
            yield from self._phase()
        else:
            yield

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_setup(self) -> Generator[None, None, None]:
        yield from self._phase()

    pytest_runtest_call = pytest_runtest_teardown = pytest_runtest_setup
