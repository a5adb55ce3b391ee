"""Telling the tests that a change removed or skipped from those that its torch hides.

The change is what differs from the merge base, or else what has not been committed.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pinbump.model.outcomes import Outcome, TestKey, TestResult
from pinbump.model.results import JobResult, State
from pinbump.util import git
from pinbump.util.errors import PinbumpError

_SKIP = re.compile(r"(?i)skip|xfail|expectedFailure")
_NO_REASON = ("", "unconditional skip")
_SHORTEST_REASON = 4
_MAY_BE_TEXT = (ast.Constant, ast.JoinedStr, ast.BinOp, ast.Name)
_DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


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


def skipped_by_change(before: JobResult, now: JobResult, base: Path, head: Path) -> tuple[TestKey, ...]:
    """The tests and modules that the candidate newly skips, for a reason that the change wrote."""
    skipped_before = {test.key for test in before.tests if test.outcome is Outcome.SKIPPED}
    skipped = [
        test for test in now.tests if test.outcome is Outcome.SKIPPED and test.key not in skipped_before
    ]
    if not skipped:
        return ()
    edited = _edited_files(base, head)
    return tuple(test.key for test in skipped if _is_added(test, edited))


def _edited_files(base: Path, head: Path) -> dict[str, tuple[ast.Module, ast.Module]]:
    """Each Python file that the change edited, as it was and as it is."""
    commit = (git.ask(base, "rev-parse", "HEAD") or "") if git.root_of(base) else ""
    if not commit:
        return {}
    changed = git.ask(
        head, "diff", "--name-only", "--relative", "-z", "--diff-filter=M", commit, "--", "*.py"
    )
    edited = {}
    for name in filter(None, (changed or "").split("\0")):
        try:
            old = git.run(head, "show", f"{commit}:./{name}")
            edited[name] = (ast.parse(old), ast.parse((head / name).read_bytes()))
        except (SyntaxError, ValueError, OSError, PinbumpError):
            continue
    return edited


def _is_added(test: TestResult, edited: dict[str, tuple[ast.Module, ast.Module]]) -> bool:
    """A skip that gives this reason must be new, and must not have taken the place of another."""
    reason = test.skip_reason.removeprefix("Skipped").removeprefix(": ")
    file, *names = test.nodeid.partition("[")[0].split("::")
    if not test.nodeid:
        names = [test.classname.rpartition(".")[2], test.function[1]]
    for name, trees in edited.items():
        is_own = (
            f"/{name}".endswith(f"/{file}")
            if file
            else Path(name).stem in (test.classname or test.name).split(".")
        )
        # Another file, such as conftest.py, may skip it too. Only the reason can show that.
        if not is_own and reason in _NO_REASON:
            continue
        old, new = (list(_skips(_applying_to(tree, names) if is_own else [tree], tree)) for tree in trees)
        if len(new) > len(old) and _giving(reason, new) and not _giving(reason, old):
            return True
    return False


def _applying_to(node: ast.AST, names: Sequence[str]) -> Iterator[ast.AST]:
    """The code that can skip the test with these names: its own, and what stands around it."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, _DEFINITIONS):
            if not isinstance(child, ast.Assign) or "pytestmark" in ast.unparse(child.targets[0]):
                yield child
        elif child.name in names:
            yield from _applying_to(child, names)
        elif child.name.lower().startswith(("setup", "set_up")):
            yield child


def _skips(nodes: Iterator[ast.AST] | list[ast.Module], module: ast.Module) -> Iterator[list[str]]:
    """The parts of each skip's reason. A name stands for what the module assigns to it."""
    values = {
        ast.unparse(each.targets[0]): each.value for each in module.body if isinstance(each, ast.Assign)
    }
    for node in nodes:
        if isinstance(node, ast.Attribute) and _SKIP.search(node.attr):
            yield []  # a mark with no arguments
        for part in ast.walk(node):
            call = values.get(part.id) if isinstance(part, ast.Name) else part
            if isinstance(call, ast.Call) and _SKIP.search(ast.unparse(call.func)):
                reasons = [each.value for each in call.keywords if each.arg in ("reason", "msg")]
                if not reasons and call.args and isinstance(call.args[-1], _MAY_BE_TEXT):
                    reasons = call.args[-1:]
                parts = [each for reason in reasons for each in ast.walk(reason)]
                found = [values.get(each.id, each) if isinstance(each, ast.Name) else each for each in parts]
                yield [e.value for e in found if isinstance(e, ast.Constant) and isinstance(e.value, str)]


def _giving(reason: str, skips: Sequence[list[str]]) -> bool:
    """Whether one of these skips may have given this reason."""
    if reason in _NO_REASON:
        return [] in skips
    texts = [text for skip in skips for text in skip]
    return any(text == reason or (len(text) >= _SHORTEST_REASON and text in reason) for text in texts)
