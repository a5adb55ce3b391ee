"""Runs a command under overlay mounts, or within a fence, that only it and its children have. Linux only.

python pinbump_mount.py PLAN COMMAND...   PLAN is the JSON that util/overlay.py writes.
It starts before every process of a cell, so it imports little.
"""

from __future__ import annotations

import ctypes
import json
import os
import signal
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CANNOT_MOUNT, CANNOT_START = 126, 127

_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_BIND, _RECURSIVE, _SLAVE = 0x1000, 0x4000, 0x80000
_libc = ctypes.CDLL(None, use_errno=True)


def _check(status: int, what: str) -> None:
    if status:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), what)


def _mount(source: str, target: str, kind: str, flags: int, options: str = "") -> None:
    arguments = [os.fsencode(each) for each in (source, target, kind)]
    _check(_libc.mount(*arguments, ctypes.c_ulong(flags), options.encode()), target)


def _leave_the_machines_mounts() -> str:
    """Returns the overlay option that goes with the privileges that it got."""
    option = "redirect_dir=on"
    if _libc.unshare(_NEW_MOUNTS):
        user, group = os.getuid(), os.getgid()
        _check(_libc.unshare(_NEW_MOUNTS | _NEW_USER), "a user namespace")
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:  # noqa: PTH123
                file.write(text)
        option = "userxattr"
    _mount("none", "/", "", _RECURSIVE | _SLAVE)
    return option


def _held(path: str) -> str:
    """A name for the folder as it is before any mount. It has no comma or colon to confuse the options."""
    return f"/proc/self/fd/{os.open(path, os.O_PATH)}"


def _mount_all(told: dict[str, Any]) -> None:
    option = _leave_the_machines_mounts()
    overlays = []
    for number, overlay in enumerate(told["overlays"]):
        work = f"{overlay['scratch']}/work-{number}-{os.urandom(4).hex()}"
        os.mkdir(work)  # noqa: PTH102
        lower = ":".join(map(_held, overlay["lower"]))
        # Without `volatile`, the end of the process would wait for the whole disk to be synced.
        options = f"lowerdir={lower},upperdir={_held(overlay['upper'])},workdir={_held(work)}"
        overlays.append((overlay["at"], "", f"{options},index=off,metacopy=off,volatile"))
    in_place = [(path, _held(path), "") for path in told["in_place"]]
    for at, source, options in sorted([*overlays, *in_place], key=lambda each: len(each[0])):  # outer first
        if source:
            _mount(source, at, "", _BIND | _RECURSIVE)
            continue
        try:
            _mount("overlay", at, "overlay", 0, f"{options},{option}")
        except PermissionError:  # root of a container, whose privileges do not reach the disk
            _mount("overlay", at, "overlay", 0, f"{options},userxattr")


def main(plan: str, *command: str) -> None:
    folder = os.getcwd()  # noqa: PTH109
    told = json.loads(plan)
    try:
        if told["overlays"]:
            _mount_all(told)
            os.chdir(folder)  # the old one lies under the mounts
        if told["fenced"]:
            sys.path.append(os.path.dirname(__file__))  # noqa: PTH120
            import pinbump_fence

            pinbump_fence.put_up(told["fenced"], told["allowed"])
    except OSError as error:
        print(f"pinbump cannot protect your files: {error}", file=sys.stderr)
        sys.exit(CANNOT_MOUNT)
    if not command:
        return
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"cannot start {command[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(CANNOT_START)


if __name__ == "__main__":
    main(*sys.argv[1:])
