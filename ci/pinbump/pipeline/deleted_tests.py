"""Telling the tests that a change removed from those that its torch hides."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from pinbump.model.outcomes import TestKey, TestResult
from pinbump.model.results import JobResult, State
from pinbump.util import git


def deleted_tests(before: JobResult, now: JobResult, base: Path, head: Path) -> tuple[TestKey, ...]:
    """Absent tests whose source the change removed. One that the new torch hides is still lost."""
    if now.state is not State.COMPLETED:
        return ()
    present = {test.key for test in now.tests}
    files = _Files(base, head)
    return tuple(test.key for test in before.tests if test.key not in present and files.removed(test))


class _Files:
    def __init__(self, base: Path, head: Path) -> None:
        self._base, self._head = base, head
        self._definitions: dict[Path, dict[str, str] | None] = {}

    def removed(self, test: TestResult) -> bool:
        if not test.nodeid:
            return self._mentioned(self._base, test.name) and not self._mentioned(self._head, test.name)
        file, *names = test.nodeid.partition("[")[0].split("::")
        for folder in self._possible_roots(file):
            if not (self._head / folder / file).exists():
                return True
            old, new = (self._defined(root / folder / file) for root in (self._base, self._head))
            if old is None or new is None or not names:
                return False
            name = ".".join(names) if ".".join(names) in old else names[0]
            if name in old and name not in new:
                return True
            # A parameter is gone if the definition spelt it out before, and no longer does.
            words = re.findall(r"[\w.]+", test.name.partition("[")[2])
            return any(
                _spells(old.get(name, ""), word) and not _spells(new.get(name, ""), word) for word in words
            )
        return False

    def _possible_roots(self, file: str) -> Iterator[Path]:
        """A node id starts at pytest's root folder, which need not be the project's."""
        if (self._base / file).is_file():
            yield Path()
        elif len(found := git.listed_files(self._base, "--", f":(glob)**/{file}")) == 1:
            yield Path(found[0].removesuffix(file))

    def _defined(self, file: Path) -> dict[str, str] | None:
        if file not in self._definitions:
            try:
                self._definitions[file] = dict(_definitions(ast.parse(file.read_bytes()), ""))
            except (SyntaxError, ValueError, OSError):
                self._definitions[file] = None
        return self._definitions[file]

    @staticmethod
    def _mentioned(root: Path, name: str) -> bool:
        return git.ask(root, "grep", "--untracked", "-q", "-w", "-F", "-e", name) is not None


def _spells(source: str, word: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", source))


def _definitions(node: ast.AST, prefix: str) -> Iterator[tuple[str, str]]:
    """Each class and function, under whatever condition, with the source of its decorators."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)):
            yield prefix + child.name, " ".join(map(ast.unparse, child.decorator_list))
            yield from _definitions(child, f"{prefix}{child.name}.")
        else:
            yield from _definitions(child, prefix)
