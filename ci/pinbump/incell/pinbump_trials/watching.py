"""Watches a test: how it ends, which code it runs and which graphs it exports."""

from __future__ import annotations

import _lsprof
import atexit
import functools
import inspect
import re
import sys
from typing import Any, Callable

from pinbump_start import after_import, note, quietly

from pinbump_trials.restoring import blamed_for

_MOST_GRAPHS = 20


def on_ending(test: str, ended: Callable[[BaseException | None], None]) -> None:
    """Call `ended` with the error of the test of this name, or with None if it passes.

    With no name, any error is the test's, and only the exit status tells that it passed.
    """

    def is_the_test(name: str) -> bool:
        return bool(test) and name.endswith((f"::{test}", f".{test}"))

    class Plugin:
        def pytest_exception_interact(self, node: Any, call: Any) -> None:
            if not test or call.when == "collect" or is_the_test(node.nodeid):
                quietly(ended, call.excinfo.value)

        def pytest_runtest_logfinish(self, nodeid: str) -> None:
            if is_the_test(nodeid):
                quietly(ended, None)

    def on_unittest_error(text: str, result: Any, error: Any, case: Any) -> None:
        if not test or is_the_test(getattr(case, "test_case", case).id()):
            ended(error[1])

    def on_unittest_end(_: None, result: Any, case: Any) -> None:
        if is_the_test(case.id()):
            ended(None)

    def watch_pytest(module: Any) -> None:
        follow(module, "get_config", lambda config, *_: config.pluginmanager.register(Plugin()))

    def watch_unittest(module: Any) -> None:
        follow(module.TestResult, "_exc_info_to_string", on_unittest_error)
        follow(module.TestResult, "stopTest", on_unittest_end)

    after_import("_pytest.config", watch_pytest)
    after_import("unittest.result", watch_unittest)
    follow(sys, "excepthook", lambda _, kind, error, trace: ended(error))


def follow(owner: Any, name: str, then: Callable[..., object]) -> None:
    """After each call of a function, call `then` with its result and its positional arguments."""
    function = getattr(owner, name)

    @functools.wraps(function)
    def followed(*arguments: Any, **keywords: Any) -> Any:
        result = function(*arguments, **keywords)
        quietly(then, result, *arguments)
        return result

    setattr(owner, name, followed)


def gist_of(error: BaseException) -> str:
    """What stays the same from one process to the next: an error's type and its first words."""
    words = (quietly(str, error) or "").strip().partition("\n")[0]
    return f"{type(error).__name__}: " + re.sub(r"0x\w+|\S*[/\\]\S*|\d+", "", words)[:200]


def ending_of(error: BaseException, changes: list[Any]) -> tuple[str, int | None]:
    """The error's gist, and the place of the change that it points at."""
    blamed = quietly(blamed_for, error)
    return gist_of(error), next((place for place, each in enumerate(changes) if each is blamed), None)


def note_ending(orders: dict[str, Any]) -> None:
    def ended(error: BaseException | None) -> None:
        if error:
            note(orders["folder"], ("ended", *ending_of(error, orders.get("changes", []))))

    on_ending(orders["test"], ended)


def refuse_to_load(libraries: list[str]) -> None:
    """Have these libraries fail to load, as one does that lacks a symbol."""

    def audit(event: str, arguments: Any) -> None:
        if event == "ctypes.dlopen" and str(arguments[0]).endswith(tuple(libraries)):
            raise OSError(f"{arguments[0]}: undefined symbol")
        if event == "import" and str(arguments[1]).endswith(tuple(libraries)):
            raise ImportError(f"{arguments[1]}: undefined symbol")

    sys.addaudithook(audit)


def list_what_runs(orders: dict[str, Any]) -> None:
    folder = orders["folder"]
    profilers: list[Any] = []
    traced: list[Any] = []
    graphs: list[str] = []

    def profile(*_: object) -> None:
        profilers.append(_lsprof.Profiler(builtins=False, subcalls=False))
        profilers[-1].enable()

    def note_graph(program: Any, *_: object) -> None:
        if len(graphs) < _MOST_GRAPHS:
            graphs.append(str(program.graph))
            note(folder, ("graph", graphs[-1]))

    def watch_export(module: Any) -> None:
        follow(module, "export", note_graph)
        follow(module.ExportedProgram, "run_decompositions", note_graph)

    def note_all() -> None:
        for each in profilers:
            each.disable()
        codes = [*(entry.code for each in profilers for entry in each.getstats()), *traced]
        functions: dict[str, set[int]] = {}
        names: set[str] = set()
        for code in filter(inspect.iscode, codes):
            # A module or a class of a package names all that it defines.
            is_function = code.co_flags & inspect.CO_OPTIMIZED
            if is_function:
                functions.setdefault(code.co_filename, set()).add(code.co_firstlineno)
            if is_function or "-packages" not in code.co_filename:
                names.update(code.co_names, (each for each in code.co_consts if _is_a_name(each)))
        modules = [
            (name, file)
            for name, module in list(sys.modules.items())
            if isinstance(file := inspect.getattr_static(module, "__file__", None), str)
        ]
        note(
            folder, ("ran", {file: sorted(rows) for file, rows in functions.items()}, sorted(names), modules)
        )

    note_ending(orders)
    after_import("torch.export", watch_export)
    # Dynamo reads the functions that it traces, and does not run them.
    after_import("dis", lambda dis: follow(dis, "get_instructions", lambda _, code: traced.append(code)))
    if sys.version_info < (3, 12):  # from then on, one profiler sees every thread
        after_import("threading", lambda threading: threading.setprofile(profile))
    atexit.register(quietly, note_all)
    profile()


def _is_a_name(constant: object) -> bool:
    return isinstance(constant, str) and constant.isidentifier()
