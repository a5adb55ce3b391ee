"""The two cells' torches, as source files and as links into PyTorch's repository."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from pinbump.explain.changes import CodeChange, CodeStatement, ParsedFile, changes_between
from pinbump.model.explanation import TorchBuild

_DEF = re.compile(rb"def (\w+)\(")
_NO_PYTHON = ("include", "__pycache__")
_REPOSITORY = "https://github.com/pytorch/pytorch"
IN_PYTORCH = ("torch", "torchgen", "functorch")


class TorchSource:
    """Reads each file once, and only when it is asked for."""

    def __init__(self, site: Path) -> None:
        self.site = site
        self._files: dict[str, ParsedFile | None] = {}

    def text(self, path: str) -> str | None:
        """`path` is from site-packages, and comes from a traceback that any test may have printed."""
        if ".." in path.split("/") or not path.endswith(".py") or not os.path.isfile(self.site / path):
            return None
        return (self.site / path).read_text("utf-8-sig", "replace")

    def file(self, path: str) -> ParsedFile | None:
        if path not in self._files:
            try:
                self._files[path] = None if (text := self.text(path)) is None else ParsedFile(text)
            except (SyntaxError, ValueError, RecursionError):
                self._files[path] = None
        return self._files[path]

    def paths(self, package: str) -> Iterator[str]:
        for folder, folders, names in os.walk(self.site / package):
            folders[:] = sorted(name for name in folders if name not in _NO_PYTHON)
            prefix = Path(folder).relative_to(self.site).as_posix()
            yield from (f"{prefix}/{name}" for name in sorted(names) if name.endswith(".py"))

    def functions_named(self, name: str) -> dict[str, CodeStatement]:
        """By file. `name` may begin with a class. The first call reads all of torch, in a quarter second."""
        key = tuple(name.split("."))
        files = {path: self.file(path) for path in self._definers.get(key[-1].encode(), ())}
        return {path: found[0] for path, file in files.items() if file and (found := file.defined(key))}

    @cached_property
    def _definers(self) -> dict[bytes, list[str]]:
        definers: dict[bytes, list[str]] = {}
        for path in self.paths("torch"):
            for defined in set(_DEF.findall((self.site / path).read_bytes())):
                definers.setdefault(defined, []).append(path)
        return definers


class Torches:
    """The baseline's and the candidate's. `packages` are the folders that count as torch."""

    def __init__(self, old_site: Path, new_site: Path, packages: Sequence[str] = IN_PYTORCH) -> None:
        self.old, self.new, self.packages = TorchSource(old_site), TorchSource(new_site), packages
        self._changes: dict[str, list[CodeChange]] = {}

    def holds(self, path: str) -> bool:
        """The file that holds only the version is left out: code that asks for that is the cause itself."""
        return path.partition("/")[0] in self.packages and path.partition("/")[2] != "version.py"

    def changes_in(self, path: str) -> list[CodeChange]:
        if path not in self._changes:
            self._changes[path] = list(self._compare(path)) if self.holds(path) else []
        return self._changes[path]

    def _compare(self, path: str) -> Iterator[CodeChange]:
        before, now = self.old.text(path), self.new.text(path)
        if before is not None and now is None:
            # A module may have become a package, or the other way round.
            twins = (path.removesuffix(".py") + "/__init__.py", path.removesuffix("/__init__.py") + ".py")
            if all(self.new.text(each) is None for each in twins):
                yield CodeChange(path, old_file=str(self.old.site / path))
        elif before is not None and now is not None and before != now:
            try:
                old, new = ParsedFile(before, now), ParsedFile(now, before)
            except (SyntaxError, ValueError, RecursionError):
                if not (self.old.file(path) and self.new.file(path)):
                    return
                old, new = ParsedFile(before), ParsedFile(now)
            yield from changes_between(path, old, new)

    @cached_property
    def differ(self) -> bool:
        """Whether any of their Python code does."""
        paths = (path for package in self.packages for path in self.old.paths(package))
        return any(change.is_real for path in paths for change in self.changes_in(path))


def line_link(build: TorchBuild, file: str, line: int) -> str:
    ref = _git_ref(build)
    is_pytorchs = ref and file.partition("/")[0] in IN_PYTORCH
    return f"{_REPOSITORY}/blob/{ref}/{quote(file)}#L{line}" if is_pytorchs else ""


def compare_link(old: TorchBuild, new: TorchBuild) -> str:
    refs = [_git_ref(old), _git_ref(new)]
    return f"{_REPOSITORY}/compare/{'...'.join(refs)}" if all(refs) else ""


def _git_ref(build: TorchBuild) -> str:
    """A wheel in which the project did not build was never asked for its commit. A release has a tag."""
    if re.fullmatch(r"[0-9a-f]{7,40}", build.commit):
        return build.commit
    return f"v{build.version.partition('+')[0]}" if build.channel in ("release", "pypi") else ""
