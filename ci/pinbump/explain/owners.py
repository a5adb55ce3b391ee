"""Whose file a frame is in: the project's, or a dependency's."""

import glob
import json
import os
from collections.abc import Sequence
from functools import cached_property
from importlib import metadata
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit
from urllib.request import url2pathname

from pinbump.causes.frames import Frame
from pinbump.model.explanation import Caller

# These run a test, and are no part of what it tests.
_HARNESS = ("_pytest/", "pluggy/", "pytest/", "xdist/", "execnet/", "pinbump/")
_SOURCE_CHARACTERS = 200


class Owners:
    def __init__(self, site: Path, roots: Sequence[Path]) -> None:
        """`roots` are the folder in which the tests ran, and the project's own if that was a copy."""
        self._site = site
        self._roots = [root.resolve() for root in roots]
        self._distributions: dict[str, metadata.Distribution | None] = {}
        self._names: dict[tuple[str, str], tuple[str, str] | None] = {}

    def caller(self, frame: Frame) -> Caller | None:
        """Nothing for a frame of torch, of Python, of pytest or of a built-in suite."""
        if frame.in_torch or frame.in_python or frame.installed_path.startswith(_HARNESS):
            return None
        key = (frame.path, frame.source)
        if key not in self._names:
            self._names[key] = self._name(frame)
        if not (name := self._names[key]):
            return None
        file, package = name
        return Caller(file, frame.line, frame.function, frame.source[:_SOURCE_CHARACTERS], package)

    def requirement(self, module: str) -> str:
        """`name==version` of the package that provides a top-level module, if one is installed."""
        found = self._distribution(f"{module}/") or self._distribution(f"{module}.")
        return f"{found.name}=={found.version}" if found else ""

    def _name(self, frame: Frame) -> tuple[str, str] | None:
        """The file as a report names it, and the dependency that it belongs to."""
        path = frame.installed_path
        if not path:
            own = self._in_project(frame)
            return (own, "") if own else None
        distribution = self._distribution(f"{path},")
        if not distribution:
            return path, path.partition("/")[0].removesuffix(".py")
        if source := self._built_from(distribution):
            return self._source_of(path, source), ""
        return path, distribution.name

    @cached_property
    def _records(self) -> list[tuple[metadata.Distribution, str]]:
        found = metadata.distributions(path=[str(self._site)])
        return [(each, "\n" + (each.read_text("RECORD") or "")) for each in found]

    def _distribution(self, start: str) -> metadata.Distribution | None:
        """The one that installed a file whose path starts so."""
        if start not in self._distributions:
            owners = (each for each, record in self._records if f"\n{start}" in record)
            self._distributions[start] = next(owners, None)
        return self._distributions[start]

    def _built_from(self, distribution: metadata.Distribution) -> Path | None:
        """The folder of the project from which a package was built, as with `install: [.]`."""
        url = urlsplit(json.loads(distribution.read_text("direct_url.json") or "{}").get("url", ""))
        if url.scheme != "file":
            return None
        folder = Path(url2pathname(url.path)).resolve()
        return folder if folder.is_dir() and self._from_root(folder) else None

    def _source_of(self, path: str, folder: Path) -> str:
        """A package's files lie in its folder, or under one such as src/, or are the folder itself."""
        below = [file for file in sorted(folder.glob(f"*/{glob.escape(path)}")) if file.is_file()]
        for file in (folder / path, *below, folder / path.partition("/")[2]):
            if file.is_file():
                return self._from_root(file)
        return path

    def _from_root(self, path: Path) -> str:
        for root in self._roots:
            if path.is_relative_to(root):
                return path.relative_to(root).as_posix()
        return ""

    def _in_project(self, frame: Frame) -> str:
        printed = PurePosixPath(frame.path)
        if Path(frame.path).is_absolute():
            return self._from_root(Path(frame.path)) or self._from_root(Path(os.path.realpath(frame.path)))
        parts = [part for part in printed.parts if part != ".."]
        for root in self._roots:
            if ".." not in printed.parts and os.path.isfile(root / printed):
                return printed.as_posix()
            # pytest ran in some other folder, so the path may start anywhere above the root, or below it.
            for depth in range(1, len(parts)):
                if root.parts[-depth:] == tuple(parts[:depth]) and os.path.isfile(
                    root.joinpath(*parts[depth:])
                ):
                    return "/".join(parts[depth:])
            for above in ("", "*/", "*/*/"):
                pattern = above + glob.escape("/".join(parts))
                for found in sorted(root.glob(pattern)):
                    if _holds(found, frame):
                        return found.relative_to(root).as_posix()
        return ""


def _holds(file: Path, frame: Frame) -> bool:
    if not frame.source or not file.is_file():
        return False
    lines = file.read_text("utf-8", "replace").split("\n")
    return frame.source in (line.strip() for line in lines[frame.line - 1 : frame.line])
