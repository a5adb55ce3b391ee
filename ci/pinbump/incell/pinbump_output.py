"""Runs inside a cell, and keeps a test that prints without end from filling the machine.

pytest gathers what a test prints in two files, and then reads them whole. This cuts out their middle.
What its thread calls is imported by name, where neither a mock nor gevent can replace it.
"""

import contextlib
import os
import stat
from _thread import RLock, start_new_thread
from os import fstat, ftruncate, lseek, read, write
from time import sleep
from typing import Any

LIMIT = 4 << 20
KEPT = 64 << 10  # at each end


class Trimmer:
    def __init__(self, capture: Any) -> None:
        """`capture` is pytest's capture manager."""
        self._capture, self._read_whole = capture, capture.read_global_capture
        self._files: dict[int, int] = {}  # descriptor: inode
        self._lock = RLock()

    def pytest_sessionstart(self) -> None:
        """Before the first fixture: later the streams may lead to capfd's files, which a test reads."""
        self._capture.resume_global_capture()
        streams = {stream: fstat(stream) for stream in (1, 2)}
        self._files = {os.dup(n): file.st_ino for n, file in streams.items() if stat.S_ISREG(file.st_mode)}
        self._capture.suspend_global_capture()
        # Hooks round each phase of a test would do too, at a twentieth of pytest's own cost per test.
        self._capture.read_global_capture = self._read_trimmed
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew_lock)
        # Not through `threading`, where tests that count threads would see it.
        start_new_thread(self._keep_trimming, ())

    def _renew_lock(self) -> None:
        self._lock = RLock()

    def _read_trimmed(self) -> Any:
        with self._lock:
            self._trim()
            return self._read_whole()

    def _keep_trimming(self) -> None:
        while True:
            sleep(0.2)
            with self._lock:
                self._trim()

    def _trim(self) -> None:
        for file, inode in self._files.items():
            # A test may close every descriptor, and the number may then be another file's.
            with contextlib.suppress(OSError):
                if (status := fstat(file)).st_size > LIMIT and status.st_ino == inode:
                    lseek(file, status.st_size - KEPT, os.SEEK_SET)
                    end = read(file, KEPT)
                    ftruncate(file, KEPT)
                    lseek(file, 0, os.SEEK_END)
                    write(file, b"\n[pinbump cut this output]\n" + end)
