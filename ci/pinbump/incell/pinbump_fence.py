"""Has Linux refuse every program's writes to some folders, with Landlock. That works in containers too.

Landlock can only allow, and what it allows in a folder holds for all that is below. So all that lies beside
the way to a kept folder is allowed, and nothing can be added to the folders on that way.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import stat
import struct

_CREATE, _ADD_RULE, _RESTRICT, _NO_NEW_PRIVILEGES = 444, 445, 446, 38
_WRITE, _TRUNCATE = 1 << 1, 1 << 14
_CHANGE_ENTRIES = sum(1 << bit for bit in range(4, 14))  # remove, make, link and rename
_libc = ctypes.CDLL(None, use_errno=True)


def put_up(kept: list[str], allowed: list[str]) -> None:
    """For this process and all that it starts. What is `allowed` may lie within what is `kept`."""
    version = _libc.syscall(_CREATE, None, ctypes.c_size_t(0), 1)
    on_files = _WRITE | (_TRUNCATE if version > 2 else 0)
    on_folders = on_files | _CHANGE_ENTRIES
    rules = _checked(_libc.syscall(_CREATE, struct.pack("Q", on_folders), ctypes.c_size_t(8), 0))
    way = {folder[:end] or "/" for folder in kept for end, letter in enumerate(folder) if letter == "/"}
    beside = set()
    for folder in way:
        with contextlib.suppress(PermissionError):
            beside |= {entry.path for entry in os.scandir(folder)}
    for path in (*(beside - way - set(kept)), *allowed):
        try:
            held = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue
        rights = on_folders if stat.S_ISDIR(os.fstat(held).st_mode) else on_files
        _libc.syscall(_ADD_RULE, rules, 1, struct.pack("=Qi", rights, held), 0)
        os.close(held)
    _checked(_libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    _checked(_libc.syscall(_RESTRICT, rules, 0))


def _checked(answer: int) -> int:
    if answer < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), "Landlock")
    return answer
