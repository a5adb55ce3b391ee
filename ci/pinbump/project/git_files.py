"""The `.git` folder of a copy: a repository of its own that only reads the user's objects.

It is a few small files, which are put back between jobs like any others. So git in the copy sees
the user's branches, tags and staged changes, and whatever it writes stays in the copy.
"""

import json
import os
import re
from pathlib import Path

from pinbump.util import git
from pinbump.util.walk import walk

_OWN_TO_A_WORKTREE = ("HEAD", "index", "sharedindex.*", "info/sparse-checkout")
_COMMON = ("packed-refs", "shallow", "info/exclude", "info/attributes")
# These would lead git back to the user's folders, or bring credentials into the cache.
_UNSAFE_SETTING = re.compile(
    r"core\.(worktree|bare|hookspath|fsmonitor|untrackedcache)|extensions\.worktreeconfig"
    r"|(include|includeif|http|credential|lfs\.storage)(\..*)?|remote\..*\.pushurl"
)
# A copied file keeps its size and time, which is then all that git compares with the index.
_SETTINGS = ("core.bare\nfalse", "core.checkstat\nminimal", "core.trustctime\nfalse", "gc.auto\n0")
_NO_PUSH = "pinbump-copy-cannot-push"


def is_gits(name: str) -> bool:
    return "/.git/" in f"/{name}/"


def git_files(repository: Path) -> dict[str, Path | str | None]:
    """By its path from `.git`: a file to copy, a file's text, or None for a folder."""
    answer = git.ask(repository, "rev-parse", "--show-cdup", "--git-dir", "--git-common-dir")
    if not answer or not answer.startswith("\n"):  # git is missing, or this .git is no repository
        return {}
    own, common = ((repository / line).resolve() for line in answer.split("\n")[1:3])
    files: dict[str, Path | str | None] = dict.fromkeys(("", "info", "objects", "objects/info", "refs"))
    files["objects/info/alternates"] = f"{(common / 'objects').as_posix()}\n"
    files["config"] = _config(repository)
    for folder, patterns in ((own, _OWN_TO_A_WORKTREE), (common, _COMMON)):
        for pattern in patterns:
            files |= {path.relative_to(folder).as_posix(): path for path in folder.glob(pattern)}
    for name, entry in walk(common, lambda name: name.partition("/")[0] in ("refs", "reftable")):
        if name.partition("/")[0] in ("refs", "reftable") and not name.endswith(".lock"):
            files[name] = None if entry.is_dir() else Path(entry.path)
    return files


def _config(repository: Path) -> str:
    listed = (git.ask(repository, "config", "--local", "--list", "-z") or "").split("\0")
    lines = []
    for setting in filter(None, [*listed, *_SETTINGS]):
        key, has_value, value = setting.partition("\n")
        if _UNSAFE_SETTING.fullmatch(key) and setting not in _SETTINGS:
            continue
        section, _, rest = key.partition(".")
        subsection, _, name = rest.rpartition(".")
        lines.append(f"[{section} {_quoted(subsection)}]" if subsection else f"[{section}]")
        lines.append(f"{name} = {_quoted(value)}" if has_value else name)
        if section == "remote" and name == "url":
            lines.append(f"pushurl = {_quoted(f'{os.devnull}/{_NO_PUSH}')}")
    return "\n".join(lines) + "\n"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
