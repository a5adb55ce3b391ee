"""Logs in folders: what is read from each, and how two sides compare."""

import json

import pytest

from pinbump import cli
from pinbump.causes import cause_of
from pinbump.model.results import State
from pinbump.sources import logs
from pinbump.sources.job_names import partners
from support.github_logs import TIME, pytest_log, pytest_output, raw, step

OLD, NEW = "ValueError: an old fault", "TypeError: a new fault"
TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 3, in <module>\n    run()\n'
RULE, THIN = "=" * 70, "-" * 70
GCC = "src/a.cpp:3:5: error: 'foo' was not declared\n    3 | foo();\n      | ^~~\n"
CALLED = "subprocess.CalledProcessError: Command 'run' returned non-zero exit status 1."
OUTPUTS = {
    "pytest": (pytest_output(test_a=OLD), "tests/test_ops.py::test_a", OLD),
    "pytest with no traceback": (
        f"FAILED t.py::T::test_a[x - y] - {OLD}\n1 failed in 0.1s",
        "t.py::T::test_a[x - y]",
        OLD,
    ),
    "unittest": (
        f"{RULE}\nERROR: test_a (m.T.test_a)\n{THIN}\n{TRACEBACK}{OLD}\n\n"
        f"{THIN}\nRan 2 tests in 0.1s\n\nFAILED (errors=1)",
        "m.T::test_a",
        OLD,
    ),
    "nose": (
        f"{RULE}\nFAIL: m.test_a\n{THIN}\n{TRACEBACK}{OLD}\n----- >> begin captured logging << -----\nat 3\n"
        f"{THIN}\nRan 2 tests in 0.1s\n\nFAILED (failures=1)",
        "m.test_a",
        OLD,
    ),
    "googletest in CTest": (
        "1/1 Test #1: ops ......***Failed    0.01 sec\n[ RUN      ] Add.Ints\na.cpp:4: Failure\n"
        "Value of: ok\n"
        "[  FAILED  ] Add.Ints (0 ms)\n[  FAILED  ] Add.Ints\n0% tests passed, 1 tests failed out of 1\n"
        "The following tests FAILED:\n\t  1 - ops (Failed)\nErrors while running CTest",
        "Add::Ints",
        "Value of: ok",
    ),
    "CTest": ("1/1 Test #1: ops ......***Exception: SegFault  0.01 sec\n0% tests passed", "ops", "SegFault"),
    "a compiler": (f"{GCC}make[2]: *** [a.o] Error 1", "", "'foo' was not declared"),
    "a linker": (
        "a.cpp:(.text+0x1): undefined reference to `f()'\ncollect2: error: ld returned 1",
        "",
        "`f()'",
    ),
    "a sanitizer": (
        "==7==ERROR: AddressSanitizer: heap-use-after-free on address 0x61b0\n    #0 0x55 in f() a.cpp:3\n"
        "SUMMARY: AddressSanitizer: heap-use-after-free a.cpp:3 in f()",
        "",
        "heap-use-after-free a.cpp:3",
    ),
    "mypy": (
        'a.py:3: error: Name "x" is not defined  [name-defined]\nFound 1 error in 1 file',
        "",
        'Name "x"',
    ),
    "pyright": ('  /src/a.py:3:1 - error: "x" is not defined\n1 error, 0 warnings', "", '"x" is not'),
    "a doctest": (
        "==== FAILURES ====\n____ [doctest] a.f ____\n003 >>> f()\nExpected:\n    1\nGot:\n    2\n"
        "==== short test summary info ====\nFAILED a.py::a.f\n==== 1 failed in 0.1s ====",
        "a.py::a.f",
        "Expected: 1 Got: 2",
    ),
    "pytest with no summary": (
        "==== ERRORS ====\n____ ERROR collecting t.py ____\nimport file mismatch:\n==== 1 error in 0.1s ====",
        "t.py",
        "import file mismatch",
    ),
    "pip": ("Collecting torch\nERROR: No matching distribution found for torch==9", "", "No matching"),
    "uv": ("  \u00d7 No solution found when resolving:\n    Because there is no torch==9", "", "No solution"),
    "a traceback with other output in it": (TRACEBACK.replace(":\n", ":\n" + "printed\n" * 9) + OLD, "", OLD),
    "pre-commit": (
        "yaml.....Passed\nruff.....Failed\n- hook id: ruff\n- exit code: 1\n\na.py:1:1: F401 unused\n\n"
        "isort.....(no files to check)Skipped\n" + "+ a line of the diff\n" * 40,
        "ruff",
        "F401 unused",
    ),
    "coverage": (
        "FAIL Required test coverage of 76% not reached. Total coverage: 61%\n=== 3 passed in 0.1s ===",
        "",
        "coverage of 76% not reached",
    ),
    "a script's compiler": (f"{GCC}{TRACEBACK}{CALLED}", "", "'foo' was not declared"),
    "a script": (f"starting\n{TRACEBACK}{OLD}", "", OLD),
    "a crash": (
        "Fatal Python error: Segmentation fault\n\nCurrent thread 0x01 (most recent call first):\n"
        '  File "t.py", line 3 in test_a',
        "",
        "SIGSEGV (segmentation fault) in test_a",
    ),
}
FORMS = {
    "raw": lambda output: raw(step('echo "error: only the script"\nrun', output, 1)),
    "gh": lambda output: "".join(
        f"job\tUNKNOWN STEP\t{line}\n".replace("\x1b", "^[") for line in FORMS["raw"](output).splitlines()
    ),
    "windows": lambda output: FORMS["raw"](output).replace("\n", "\r\n\ufeff"),
    "plain": lambda output: output,
    "PowerShell": lambda output: FORMS["gh"](output).replace("\ufeff", "\u2229\u2557\u2510").encode("utf-16"),
}


@pytest.fixture
def read(tmp_path):
    def run(text, *failed):
        (tmp_path / "job.log").write_bytes(text if isinstance(text, bytes) else text.encode())
        return logs.read_log(tmp_path / "job.log", failed)

    return run


@pytest.fixture
def triage(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(baseline, candidate):
        for side, files in (("a", baseline), ("b", candidate)):
            (tmp_path / side).mkdir(exist_ok=True)
            for name, text in (files if isinstance(files, dict) else {"job.log": files}).items():
                (tmp_path / side / name).write_bytes(text.encode())
        cli.main(["triage", "--baseline", "a", "--candidate", "b", "--out", "out"])
        return json.loads((tmp_path / "out" / "triage.json").read_bytes())

    return run


def categories(report):
    return {test["name"]: test["category"] for test in report["tests"]}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("tool", OUTPUTS)
def test_the_failure_is_named_in_every_form_of_log(read, tool, form):
    output, test, words = OUTPUTS[tool]
    (found,) = read(FORMS[form](output)).failures
    assert found.test == test
    assert words in cause_of(found.failure).headline


@pytest.mark.parametrize("tool", OUTPUTS)
def test_a_failure_is_new_unless_trunk_has_it(triage, tool):
    red = FORMS["raw"](OUTPUTS[tool][0])
    assert triage(FORMS["raw"]("more output\n" + OUTPUTS[tool][0]), red)["verdict"] == "pass"
    assert triage(raw(step("run")), red)["verdict"] == "regression"


def test_errors_in_a_step_that_passed_are_no_failure(read):
    assert read(raw(step("try", f"{TRACEBACK}##[error]{OLD}\n{GCC}"))).passed


@pytest.mark.parametrize(
    "output", [pytest_output(), f"{TRACEBACK}{OLD}\nRan 1 test in 0.1s\n\nOK", "[9/9] Linking a"]
)
def test_plain_output_that_ends_well_has_passed(read, output):
    assert read(output).passed


@pytest.mark.parametrize(
    "text",
    [
        "",
        "collecting ...\ntests/test_a.py ..",
        raw(step("pytest", "tests/test_a.py .."), whole=False),
        pytest_output() + "=== test session starts ===\nt.py .",
        b"\x1f\x8b\x08\0\0\0\0",
    ],
)
def test_a_log_that_is_cut_or_unreadable_is_no_pass(read, text):
    assert read(text).state is State.UNREADABLE


def of_gh(**jobs):
    return "".join(f"{job}\tstep\t{line}\n" for job, log in jobs.items() for line in log.splitlines())


@pytest.mark.parametrize("more", [{}, {"lint": pytest_log()}])
def test_each_job_of_ghs_output_is_judged(triage, more):
    old, new = pytest_log(test_a=OLD), pytest_log(test_b=NEW)
    report = triage(of_gh(unit=old, **more), of_gh(unit=old, lint=new))
    assert {(test["job"], test["category"]) for test in report["tests"]} == {
        ("job / unit", "broken_trunk"),
        ("job / lint", "new" if more else "unclassified"),
    }
    line = next(cause for cause in report["causes"] if "lint" in cause["cells"][0])["logs"][0]["line"]
    assert "_ test_b _" in of_gh(unit=old, lint=new).splitlines()[line - 1]


@pytest.mark.parametrize(
    ("said", "later"),
    [("Unable to process file command 'output' successfully.", step("always")), ("Never seen before", "")],
)
def test_a_script_that_the_runner_failed_is_no_pass(read, said, later):
    (found,) = read(raw(step("run", f"##[error]{said}"), later)).failures
    assert found.failure.message.startswith(said)


def action(name, said):
    return f"##[group]Run {name}@v1\nwith:\n  a: b\n##[endgroup]\n##[error]{said}\n"


def test_an_actions_warning_is_no_failure(read):
    assert read(raw(action("actions/setup-python", "[notice] A new release of pip"), step("run"))).passed


@pytest.mark.parametrize(("name", "verdict"), [("docker/build", "regression"), ("a/test-reporter", "pass")])
def test_an_old_failure_hides_no_later_action_that_does_more_than_report(triage, name, verdict):
    old = step("optional", GCC, 1)
    assert triage(raw(old, step(f"{name}@v1")), raw(old, action(name, "no such file")))["verdict"] == verdict


@pytest.mark.parametrize("ending", ["Done", "ERROR: the build failed"])
@pytest.mark.parametrize("fault", ["b.py:1:1: F821 undefined name", "cannot open b.cfg"])
def test_a_new_fault_far_above_a_vague_ending_is_not_excused(triage, fault, ending):
    def log(first):
        return FORMS["raw"](f"{first}\n" + "tidying up\n" * 50 + ending)

    assert triage(log("starting"), log("beginning"))["verdict"] == "pass"
    assert triage(log("starting"), log(fault))["verdict"] == "regression"


def test_a_large_log_is_refused_by_name(read, monkeypatch):
    monkeypatch.setattr(logs, "LARGEST_LOG", 100)
    assert read(pytest_log()).why.startswith("job.log is larger than 64 MiB")


@pytest.mark.parametrize(
    ("said", "state"),
    [
        ("The operation was canceled.", State.CANCELLED),
        ("The action 'Test' has timed out after 5 minutes.", State.TIMED_OUT),
        (
            "The runner has received a shutdown signal.\n##[error]The operation was canceled.",
            State.UNAVAILABLE,
        ),
    ],
)
def test_the_runners_faults_stand_apart(read, triage, said, state):
    log = raw(step("pytest", f"##[error]{said}"), whole=False)
    assert (read(log).state, read(log).failures) == (state, ())
    assert triage(log, log)["verdict"] == "inconclusive"


def test_a_scripts_own_group_is_not_taken_for_its_text(read):
    (found,) = read(raw(step("ci.sh", f"##[group]Run the build\n{GCC}##[endgroup]", 2))).failures
    assert (found.step, found.line) == ("Run ci.sh", 12)


def test_a_step_that_may_fail_is_left_out_when_the_api_says_which_failed(read):
    text = raw(step("optional", GCC, 1), whole=False).replace(TIME, "2026-07-29T18:00:00") + raw(
        step("pytest", pytest_output(test_a=NEW), 1)
    )
    assert len(read(text).failures) == 2
    (found,) = read(text, logs.FailedStep(5, f"{TIME}Z", f"{TIME}Z")).failures
    assert found.anchor == "#step:5:7"


def test_an_old_failure_hides_no_new_one(triage):
    report = triage(pytest_log(test_a=OLD, test_b=OLD), pytest_log(test_a=OLD, test_b=NEW, test_c=NEW))
    assert categories(report) == {"test_a": "broken_trunk", "test_b": "changed", "test_c": "new"}


@pytest.mark.parametrize(
    "more", ["b.cpp:9:1: error: no member named 'bar'\n", "run.sh: line 2:  71 Killed   python a.py"]
)
@pytest.mark.parametrize("old", [GCC, pytest_output(test_a=OLD)])
def test_an_old_failure_hides_no_error_or_crash(triage, old, more):
    report = triage(raw(step("ci", old, 1)), raw(step("ci", old + more, 1)))
    assert report["verdict"] == "regression"
    assert report["causes"][0]["logs"] == [{"job": "job", "place": "b/job.log", "line": 11 + old.count("\n")}]


def test_a_line_that_ends_every_failure_makes_no_two_alike(triage):
    def log(words):
        return raw(step("ci", f"{words}\nThe build failed. See above.", 1))

    assert categories(triage(log("the tree is dirty"), log("the wheel is too large"))) == {
        "errors": "changed"
    }
    assert triage(log("the tree is dirty"), log("the tree is dirty"))["verdict"] == "pass"


def test_a_failed_test_that_could_not_be_read_is_not_excused(triage):
    old = pytest_output(test_a=OLD)
    new = old.replace("1 failed", "2 failed")
    assert triage(FORMS["raw"](old), FORMS["raw"](new))["verdict"] == "regression"


def test_plain_output_that_ends_with_an_exit_status_has_failed(read):
    (found,) = read("a.py:3:1: E303 too many blank lines\nDone. Your build exited with 1.").failures
    assert "E303" in found.failure.message


WRAPPERS = [
    "ERROR: the build failed",
    "ERROR: see above",
    "error: Recipe `test` failed on line 3",
    "error: Bad exit status from /var/tmp/rpm-tmp (%build)",
    "##[error]Some checks did not pass",
    "make: *** [Makefile:3: test] Error 7\nERROR: py311: commands failed",
    f"{TRACEBACK}RuntimeError: Command docker exec -t box /exec failed with exit code 1",
    f"{TRACEBACK}{CALLED}",
    "run.sh: line 3: 4021 Aborted                 (core dumped) ./a",
    "error: stopped\n" + "removing a container\n" * 40,
]


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrappers_error_does_not_stand_for_the_cause_before_it(triage, wrapper):
    old, new = (FORMS["raw"](f"starting\nthe {what} is stale\n{wrapper}") for what in ("index", "model"))
    assert triage(old, old)["verdict"] == "pass"
    assert triage(old, new)["verdict"] == "regression"


@pytest.mark.parametrize("wrapper", WRAPPERS[:-1])
@pytest.mark.parametrize("cause", [GCC, pytest_output(test_a=OLD), f"{TRACEBACK}{OLD}"])
def test_a_wrapper_after_a_known_cause_leaves_that_excused(triage, wrapper, cause):
    old, new = (FORMS["raw"](f"{what}\n{cause}\n{wrapper}") for what in ("building a", "building b"))
    assert triage(old, new)["verdict"] == "pass"


def test_the_line_before_a_wrapper_is_in_the_headline(read):
    (found,) = read(FORMS["raw"]("starting\nthe index is stale\nERROR: the build failed")).failures
    assert cause_of(found.failure).headline == "ERROR: the build failed (after: the index is stale)"


def test_a_command_that_python_ran_is_named_by_its_own_words(read):
    (found,) = read(FORMS["raw"](f"[page] Fatal error: none\n{TRACEBACK}{CALLED}\nprinted late")).failures
    assert cause_of(found.failure).headline.endswith("(after: [page] Fatal error: none)")


def test_a_command_that_ninja_could_not_run_is_named(read):
    output = "FAILED: a.o\nscan a.cpp\nsh: 1: scan: not found\n" + "[2/9] Building b.o\n" * 50
    (found,) = read(raw(step("ninja", output, 1))).failures
    assert cause_of(found.failure).headline == "sh: 1: scan: not found"


def test_an_error_is_found_far_from_the_end(read):
    assert len(read(raw(step("make -k", GCC + "[ 50%] Built target x\n" * 20_000, 2))).failures) == 1


def test_fewer_errors_than_trunk_are_no_change(triage):
    assert (
        triage(raw(step("ci", GCC + "b.cpp:1:1: error: x", 1)), raw(step("ci", GCC, 1)))["verdict"] == "pass"
    )


@pytest.mark.parametrize("output", ["", "+ false", "F.\n1 failed, 1 passed in 0.1s"])
def test_an_exit_status_alone_excuses_nothing(triage, output):
    log = raw(step("ci", output, 1))
    assert categories(triage(log, log)) == {"errors": "unclassified"}


@pytest.mark.parametrize("trunk", [raw(step("build", GCC, 1)), raw(step("pytest"), whole=False)])
def test_a_test_that_trunk_never_reached_is_unclassified(triage, trunk):
    assert categories(triage(trunk, pytest_log(test_a=NEW))) == {"test_a": "unclassified"}


def test_a_missing_log_is_inconclusive(triage):
    report = triage({"one.log": pytest_log(), "two.txt": pytest_log()}, {"one.log": pytest_log()})
    assert (report["verdict"], report["problems"][0]["cells"]) == ("inconclusive", ["two"])


def test_logs_are_read_beside_junit_and_other_text_is_not(triage):
    junit = '<testsuite><testcase classname="a" name="b"/></testsuite>'
    files = {"unit.xml": junit, "unit.log": pytest_log(test_b=OLD), "requirements.txt": "torch"}
    report = triage(
        files | {"build.log": raw(step("make"))}, files | {"build.log": raw(step("make", GCC, 2))}
    )
    assert [row["cell"] for row in report["grid"]] == ["build", "unit"]
    assert report["verdict"] == "regression"


def test_known_excuses_a_test_of_a_log(triage, tmp_path):
    entry = "{test: '*::test_a', link: 'https://example.com/1', expires: 2999-01-01}"
    (tmp_path / "matrix.yaml").write_text(f"known: [{entry}]")
    assert triage(pytest_log(), pytest_log(test_a=NEW))["verdict"] == "pass"


LONG = "x" * 90


@pytest.mark.parametrize(
    ("name", "own", "trunk", "expected"),
    [
        ("t (3.10, 2.12.0)", [], ["t (3.11, 2.11.0)", "t (3.10, 2.11.0)"], [1]),
        ("t (3.12, 2.12.0)", [], ["t (3.11, 2.11.0)"], []),
        ("t (cuda 12.8)", [], ["t (cuda 12.6)"], []),
        ("t (2.12)", ["t (2.9)"], ["t (2.9)", "t (2.11)"], [1]),
        ("t-dev20260801", [], ["t-dev20260701"], [0]),
        ("t (default, 2, 3, gpu)", [], ["t (default, 1, 2, gpu)", "t (slow, 1, 1, gpu)"], [0]),
        ("t 2/2", [], ["t 1/2", "t 2/2"], [1, 0]),
        ("t (2)", ["t (1)"], ["t (1)", "t (2)"], [1, 0]),
        ("t (gcc 12)", ["t (gcc 11)"], ["t (gcc 11)", "t (gcc 12)"], [1]),
        (f"2.10.0 {LONG}...", [], [f"2.9.0 {LONG}y...", f"2.9.0 y{LONG}..."], [0]),
    ],
)
def test_jobs_are_paired_by_name(name, own, trunk, expected):
    assert partners(name, [name, *own], trunk) == [trunk[place] for place in expected]
