"""Has each Python of a job write down which torch it loaded, and what pytest or unittest did in it.

jobs/witness.py reads the notes. A session that a test starts is that test's own affair, and is not noted.
"""

from __future__ import annotations

import os
import sys

from pinbump_start import after_import, note, quietly

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_IN_A_SESSION = "PINBUMP_IN_SESSION"
_TEXT_LIMIT = 100_000


def start(folder: str) -> None:
    def note_torch(torch: Any) -> None:
        program = " ".join([sys.executable, *getattr(sys, "argv", ())[:1]])
        note(folder, ("torch", torch.__file__, program))
        _listen_for_crashes(folder)

    after_import("torch", note_torch)
    _listen_for_exceptions(folder)
    after_import("_pytest.config", lambda config: _listen_to_pytest(config, folder))
    after_import("unittest.suite", lambda suite: _listen_to_unittest(suite.TestSuite, folder))


def _listen_for_crashes(folder: str) -> None:
    """A pipe keeps them out of the command's exit status. The file stays empty unless there is one."""
    import faulthandler

    if _IN_A_SESSION not in os.environ and not faulthandler.is_enabled():
        file = f"{folder}/../crashes/{os.path.basename(sys.argv[0])}.{os.getpid()}"  # noqa: PTH119
        faulthandler.enable(os.open(file, os.O_WRONLY | os.O_CREAT, 0o600), all_threads=False)


def _listen_for_exceptions(folder: str) -> None:
    """A pipe, a thread or a child process keeps them out of the command's exit status."""

    def note_error(kind: Any, error: BaseException, trace: Any) -> None:
        if _IN_A_SESSION not in os.environ and isinstance(error, Exception):
            import traceback

            text = "".join(traceback.format_exception(kind, error, trace))[-_TEXT_LIMIT:]
            note(folder, ("raised", os.path.basename(sys.argv[0]), text))  # noqa: PTH119

    def on_exception(*raised: Any, show: Any = sys.excepthook) -> None:
        quietly(note_error, *raised)
        show(*raised)

    def listen_to_threads(threading: Any) -> None:
        def on_threads_exception(raised: Any, show: Any = threading.excepthook) -> None:
            quietly(note_error, *raised[:3])
            show(raised)

        threading.excepthook = on_threads_exception

    def listen_to_children(multiprocessing: Any) -> None:
        """multiprocessing prints a child's exception itself, and calls no hook."""
        bootstrap = multiprocessing.BaseProcess._bootstrap

        def bootstrap_with_witness(child: Any, *arguments: Any, **keywords: Any) -> Any:
            def run_with_witness(run: Any = child.run) -> None:
                try:
                    run()
                except Exception:
                    quietly(note_error, *sys.exc_info())
                    raise

            child.run = run_with_witness
            return bootstrap(child, *arguments, **keywords)

        multiprocessing.BaseProcess._bootstrap = bootstrap_with_witness

    sys.excepthook = on_exception
    after_import("multiprocessing.process", listen_to_children)
    after_import("threading", listen_to_threads)


def _enter_session(folder: str) -> bool:
    """Whether this is the outermost one."""
    is_outermost = _IN_A_SESSION not in os.environ
    os.environ[_IN_A_SESSION] = "1"
    if is_outermost:
        note(folder, ("began",))
    return is_outermost


def _note_session(folder: str, tests: list[Any], status: int, has_stopped: bool) -> None:
    os.environ.pop(_IN_A_SESSION, None)
    # A script that runs tests may go on to fail for another reason, with the same exit status.
    program = sys.argv[0].replace("\\", "/").replace("/__main__.py", "").replace(" ", "/").rpartition("/")[2]
    parent = os.getppid() if program in ("pytest", "py.test", "unittest") else 0
    note(folder, ("session", tests, status, has_stopped, parent))


def _blame_child(error: BaseException | None, captured: str = "") -> None:
    """Give a CalledProcessError the child's own error as its cause. Its message says only the status."""
    called_process_error = getattr(sys.modules.get("subprocess"), "CalledProcessError", ())
    for _ in range(10):  # a chain can be a circle
        if error is None or isinstance(error, called_process_error):
            break
        error = error.__cause__ or error.__context__
    else:
        return
    if error is None or error.__cause__:
        return
    output = vars(error).get("stderr") or captured or vars(error).get("output") or ""
    lines = (output.decode(errors="replace") if isinstance(output, bytes) else output).strip().splitlines()
    frames = [place for place, line in enumerate(lines) if line.startswith('  File "')]
    after_frames = [line for line in lines[frames[-1] :] if not line.startswith(" ")] if frames else []
    if lines:
        error.__cause__ = ChildProcessError((after_frames or lines[-1:])[0][:1000])


def _label_of(context: Any) -> str:
    parts = [] if context.msg is None else [f"[{context.msg}]"]
    if context.kwargs:
        parts.append(f"({', '.join(f'{name}={value}' for name, value in context.kwargs.items())})")
    return " ".join(parts) or "(subtest)"


def _listen_to_pytest(config_module: Any, folder: str) -> None:
    get_config = config_module.get_config

    def get_config_with_witness(*arguments: Any, **keywords: Any) -> Any:
        config = get_config(*arguments, **keywords)
        quietly(lambda: config.pluginmanager.register(_pytest_plugin(config_module.hookimpl, folder)))
        return config

    config_module.get_config = get_config_with_witness


def _pytest_plugin(hookimpl: Any, folder: str) -> object:
    class Witness:
        def __init__(self) -> None:
            self.tests: list[Any] = []
            self.session: Any = None
            self.is_outermost = self.has_journal = False
            self.failed_at_the_end = 0

        def pytest_sessionstart(self, session: Any) -> None:
            self.session, self.is_outermost = session, _enter_session(folder)
            self.has_journal = session.config.pluginmanager.has_plugin("pinbump_pytest")

        @hookimpl(hookwrapper=True, tryfirst=True)  # type: ignore[untyped-decorator]
        def pytest_runtest_makereport(self, item: Any, call: Any) -> Iterator[None]:
            if call.excinfo:
                sections = getattr(item, "_report_sections", ())
                captured = "".join(
                    text for when, key, text in sections if (when, key) == (call.when, "stderr")
                )
                quietly(_blame_child, call.excinfo.value, captured)
            yield

        def pytest_collectreport(self, report: Any) -> None:
            if not report.passed:
                self.pytest_runtest_logreport(report)

        def pytest_runtest_logreport(self, report: Any) -> None:
            if self.is_outermost and not self.has_journal and (not report.passed or report.when == "call"):
                text = str(report.longrepr or "")[-_TEXT_LIMIT:]
                crash = getattr(report.longrepr, "reprcrash", None)
                message = (
                    "collection failure" if report.when == "collect" else crash.message if crash else text
                )
                context = getattr(report, "context", None)
                label = quietly(_label_of, context) if hasattr(context, "kwargs") else ""
                self.tests.append((report.nodeid, report.outcome, message[:_TEXT_LIMIT], text, label or ""))

        @hookimpl(hookwrapper=True, tryfirst=True)  # type: ignore[untyped-decorator]
        def pytest_sessionfinish(self, session: Any) -> Iterator[None]:
            """Beside a failed test the status is 1 already, so only the assignment shows a hook's verdict."""

            def watch(session: Any, name: str, value: Any) -> None:
                if name == "exitstatus":
                    self.failed_at_the_end = int(value)
                object.__setattr__(session, name, value)

            if self.is_outermost:
                watched = type("Session", (type(session),), {"__setattr__": watch})
                quietly(setattr, session, "__class__", watched)
            yield

        def pytest_unconfigure(self) -> None:
            if self.is_outermost:
                session = self.session
                if self.failed_at_the_end:
                    note(folder, ("failed_session", self.failed_at_the_end))
                has_stopped = bool(session.shouldfail or session.shouldstop) or session.exitstatus == 2
                _note_session(folder, self.tests, int(session.exitstatus), has_stopped)

    return Witness()


def _listen_to_unittest(suite_class: Any, folder: str) -> None:
    run = suite_class.run

    def run_with_witness(suite: Any, result: Any, *arguments: Any, **keywords: Any) -> Any:
        if not hasattr(result, "failures") or not _enter_session(folder):
            return run(suite, result, *arguments, **keywords)
        started: list[str] = []
        passed_subtests: list[tuple[Any, str]] = []
        start_test, describe, add_subtest = result.startTest, result._exc_info_to_string, result.addSubTest

        def note_subtest(test: Any, subtest: Any, error: Any) -> None:
            if error is None:
                passed_subtests.append((subtest, ""))
            add_subtest(test, subtest, error)

        def note_start(test: Any) -> None:
            started.append(test.id())
            start_test(test)

        def describe_with_child(error: Any, test: Any) -> Any:
            quietly(_blame_child, error[1])
            return describe(error, test)

        result.startTest, result._exc_info_to_string = note_start, describe_with_child
        result.addSubTest = note_subtest
        try:
            return run(suite, result, *arguments, **keywords)
        finally:
            del result.startTest, result._exc_info_to_string, result.addSubTest
            tests = quietly(_unittest_results, started, passed_subtests, result) or []
            _note_session(folder, tests, int(not result.wasSuccessful()), bool(result.shouldStop))

    suite_class.run = run_with_witness


def _unittest_results(started: list[str], passed_subtests: list[Any], result: Any) -> list[Any]:
    """In the form of pytest's node ids."""
    endings: dict[str, list[tuple[str, str, str]]] = {name: [] for name in started}
    lists = [("failed", result.failures), ("failed", result.errors), ("skipped", result.skipped)]
    lists += [("skipped", result.expectedFailures), ("passed", passed_subtests)]
    lists.append(("failed", [(test, "unexpected success") for test in result.unexpectedSuccesses]))
    for outcome, entries in lists:
        for test, text in entries:
            label = (quietly(test._subDescription) or "(subtest)") if hasattr(test, "test_case") else ""
            name = getattr(test, "test_case", test).id()
            endings.setdefault(name, []).append((outcome, str(text)[-_TEXT_LIMIT:], label))
    tests = []
    for name, found in endings.items():
        # A failed setUpClass is called "setUpClass (module.Class)".
        method, _, owner = name.partition(" (")
        owner, method = (owner[:-1], method) if owner else name.rpartition(".")[::2]
        if all(label for _, _, label in found):
            found.append(("passed", "", ""))  # the test itself, whatever its subtests did
        tests += [(f"{owner}::{method}", outcome, "", text, label) for outcome, text, label in found]
    return tests
