"""Reading every dialect of JUnit XML, refusing the rest, and writing it back."""

import tracemalloc
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pinbump.jobs.junit import UnreadableJUnit, read_junit, render_junit
from pinbump.model.outcomes import Failure, Outcome, TestResult

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
FAILURE = '<failure message="m">t</failure>'


@pytest.fixture(scope="module")
def path(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return tmp_path_factory.mktemp("junit") / "job.xml"


def read(path: Path, content: str | bytes) -> tuple[TestResult, ...]:
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_junit(path)


def case(body: str = "", attributes: str = "") -> str:
    return f'<testcase classname="c" name="n" {attributes}>{body}</testcase>'


def only(path: Path, cases: str) -> TestResult:
    (test,) = read(path, f"<testsuite>{cases}</testsuite>")
    return test


@pytest.mark.parametrize(
    ("cases", "outcome", "failures"),
    [
        (case(), Outcome.PASSED, 0),
        (case("<system-err>Segmentation fault</system-err>"), Outcome.PASSED, 0),
        (case("<error/>"), Outcome.FAILED, 1),
        (case("<Failure/>"), Outcome.FAILED, 1),
        (case("<skipped/>" + FAILURE + "<error/>"), Outcome.FAILED, 2),
        (case() + case(), Outcome.PASSED, 0),
        (f'<testsuite name="pytest">{case()}{case()}</testsuite>', Outcome.FLAKY, 0),
        (case() + case(FAILURE), Outcome.FAILED, 1),
        (case(FAILURE) + case(), Outcome.FAILED, 1),
        (case() + case("<skipped/>"), Outcome.SKIPPED, 0),
        (case("<flakyFailure/><flakyError/>"), Outcome.FLAKY, 2),
        (case("<rerunFailure/>" + FAILURE), Outcome.FAILED, 1),
        (case("<rerunError/>"), Outcome.FAILED, 1),
        (case('<flakyFailure type="test abort"/>'), Outcome.FAILED, 1),
        (case("", 'status="run" result="completed"'), Outcome.PASSED, 0),
        (case("", 'status="run" result="skipped"'), Outcome.SKIPPED, 0),
        (case("", 'status="notrun"'), Outcome.SKIPPED, 0),
        (case("", 'status="disabled"'), Outcome.SKIPPED, 0),
        (case("", 'status="fail"'), Outcome.FAILED, 1),
        (case(FAILURE, 'status="fail"'), Outcome.FAILED, 1),
        (case('<skipped message="Unable to find executable"/>', 'status="notrun"'), Outcome.FAILED, 1),
        (f"<testsuite><testsuite>{case(FAILURE)}</testsuite></testsuite>", Outcome.FAILED, 1),
        ('<j:testcase xmlns:j="urn:j" name="n"><j:failure/></j:testcase>', Outcome.FAILED, 1),
        ('<testsuite name="s"><error message="no database"/></testsuite>', Outcome.FAILED, 1),
    ],
)
def test_outcome(path: Path, cases: str, outcome: Outcome, failures: int) -> None:
    test = only(path, cases)
    assert test.outcome == outcome
    assert len(test.failures) == failures


@pytest.mark.parametrize(
    ("body", "crash"),
    [
        ("""<error message="failed on setup with &quot;worker 'gw1' crashed while running 'x'"/>""", True),
        ('<failure message="SEGFAULT"/>', True),
        ('<failure message="Subprocess aborted"/>', True),
        ('<error message="exited with error code 139"/>', True),
        ('<failure message=""/><system-out>Segmentation fault (core dumped)</system-out>', True),
        ('<error message="exited with error code 1"/>', False),
        ('<failure message="RuntimeError: a child was killed by signal: Segmentation fault"/>', False),
        ('<failure message="Illegal argument"/>', False),
    ],
)
def test_crash(path: Path, body: str, crash: bool) -> None:
    assert only(path, case(body)).failures[0].crash is crash


def test_output_stands_in_for_a_missing_text(path: Path) -> None:
    output = "<system-out>why</system-out>"
    assert only(path, case(output + '<failure message=""/>')).failures == (Failure("", "why", "output"),)
    assert only(path, case(FAILURE + output)).failures == (Failure("m", "t"),)
    assert only(path, case('<error message="exited with error code 1"/>') + output).failures[0].text == "why"
    assert only(path, case('<error message="m"/>') + output).failures == (Failure("m"),)


def test_a_stack_trace_element_is_the_text(path: Path) -> None:
    attempt = "<flakyFailure><stackTrace>trace</stackTrace><system-out>chat</system-out></flakyFailure>"
    assert only(path, case(attempt)).failures[0].text == "trace"


@pytest.mark.parametrize(
    ("value", "observed"),
    [
        ("3", 3),
        ("2.5e-07", 2.5e-07),
        ("inf", float("inf")),
        ("['a', 'b']", ("a", "b")),
        ("('a',)", ("a",)),
        ("[&quot;a&quot;, 1]", ("a", "1")),
        ("2.11.0", "2.11.0"),
        ("true", "true"),
        ("[" * 9999, "[" * 9999),
    ],
    ids=lambda value: str(value)[:20],
)
def test_observations(path: Path, value: str, observed: object) -> None:
    properties = f'<property name="observe:x" value="{value}"/><property name="y" value="1"/>'
    assert only(path, case(f"<properties>{properties}</properties>")).observations == {"x": observed}


@pytest.mark.parametrize(("time", "seconds"), [("1,234.5", 1234.5), ("0,25", 0.25), ("", 0), ("nan", 0)])
def test_seconds(path: Path, time: str, seconds: float) -> None:
    assert only(path, case("", f'time="{time}"')).seconds == seconds


@pytest.mark.parametrize(
    ("declared", "encoding"),
    [
        *((name, name) for name in ("utf-8", "utf-16", "utf-32", "cp1252", "shift_jis", "gb18030")),
        ("utf-8", "utf-8-sig"),
        ("utf-8", "utf-16"),  # PowerShell's > re-encodes a file and leaves its declaration
        ("utf-16", "utf-8"),  # .NET's StringWriter does the opposite
        ("utf-16", "utf-16-be"),
    ],
)
def test_encodings(path: Path, declared: str, encoding: str) -> None:
    xml = f'<?xml version="1.0" encoding="{declared}"?>\r\n<testsuite><testcase name="\u00a7"/></testsuite>'
    assert read(path, xml.encode(encoding))[0].name == "\u00a7"


def test_blank_lines_and_a_plain_doctype_are_harmless(path: Path) -> None:
    assert read(path, f'\n\n<?xml version="1.0"?><!DOCTYPE testsuite><testsuite>{case()}</testsuite>')


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (b" \n", "the file is empty"),
        (b"<testsuite>\n<testcase name='a'/>\n<testc", "line 3: .* truncated"),
        (b"\n<testsuite>\n</testcase>", "line 3: not well-formed XML: mismatched tag"),
        (b"<testsuite/><testsuite/>", "not well-formed"),
        (b"<html><testcase/></html>", "not JUnit XML: the root is <html>"),
        (b"<testsuite>\n\xff</testsuite>", "line 2: the text is not valid utf-8"),
        (b'<?xml version="1.0" encoding="klingon"?><testsuite/>', "unknown encoding 'klingon'"),
        (b'<?xml version="1.0" encoding="zlib"?><testsuite/>', "unknown encoding 'zlib'"),
        (b'<!DOCTYPE t [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><testsuite>&b;</testsuite>', "entities"),
        (b"<testsuite>" * 9999, "nest more than 200 deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable(path: Path, content: bytes, why: str) -> None:
    with pytest.raises(UnreadableJUnit, match=why):
        read(path, content)


def test_an_absent_file_is_unreadable(tmp_path: Path) -> None:
    with pytest.raises(UnreadableJUnit, match=r"absent\.xml"):
        read_junit(tmp_path / "absent.xml")


def test_a_giant_tag_is_refused(path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("pinbump.jobs.junit.MAX_TAG_BYTES", 2**20)
    with pytest.raises(UnreadableJUnit, match="larger than 1 MiB"):
        only(path, case(f'<failure message="{"x" * 2**22}"/>'))


def test_a_giant_text_keeps_its_ends_in_little_memory(path: Path) -> None:
    path.write_text(f"<testsuite>{case('<failure>head' + 'x' * 2**25 + 'tail</failure>')}</testsuite>")
    tracemalloc.start()
    try:
        text = read_junit(path)[0].failures[0].text
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert text[:4] == "head"
    assert text[-4:] == "tail"
    assert "characters left out" in text
    assert peak < 2**24


awkward = st.sampled_from(["\x00", "\x1b", "\ud800", "\uffff", "\r\n", "\t", "]]>", "&", '"', "3"])
texts = st.lists(awkward | st.text(max_size=4), max_size=4).map("".join)
observed = texts | st.integers() | st.floats(allow_nan=False) | st.lists(texts, max_size=2).map(tuple)


@st.composite
def results(draw: st.DrawFn) -> TestResult:
    outcome = draw(st.sampled_from(Outcome))
    least, most = {Outcome.FAILED: (1, 2), Outcome.FLAKY: (0, 2)}.get(outcome, (0, 0))
    failures = st.lists(st.builds(Failure, texts.map("bad {}".format), texts), min_size=least, max_size=most)
    return TestResult(
        draw(texts),
        draw(texts),
        outcome,
        tuple(draw(failures)),
        seconds=draw(st.floats(0, 1e6)),
        skip_reason=draw(texts) if outcome is Outcome.SKIPPED else "",
        observations=draw(st.dictionaries(texts, observed, max_size=2)),
    )


@seeded
@given(texts, st.lists(results(), max_size=3, unique_by=lambda test: test.key))
def test_what_is_written_is_well_formed_and_keeps_the_outcomes(
    path: Path, suite: str, tests: list[TestResult]
) -> None:
    xml = render_junit(suite, iter(tests))
    ElementTree.fromstring(xml.encode())
    assert [(test.outcome, test.seconds) for test in read(path, xml)] == [
        (test.outcome, test.seconds) for test in tests
    ]


def test_what_is_written_keeps_names_messages_and_observations(path: Path) -> None:
    failure = Failure('a < "b"\n\tc', "]]> & \r\n", "Error")
    test = TestResult("c", "t[é]", Outcome.FAILED, (failure,), observations={"ops": ("a",), "n": "3"})
    assert read(path, render_junit("s", [test])) == (test,)
    assert read(path, render_junit("s", [TestResult("c", "\x1b", Outcome.PASSED)]))[0].name == "#x001B"


@seeded
@given(st.data())
def test_a_damaged_file_is_read_or_refused(path: Path, data: st.DataObject) -> None:
    whole = f'<?xml version="1.0" encoding="utf-8"?><testsuite>{case(FAILURE)}</testsuite>'.encode()
    cut = data.draw(st.integers(0, len(whole) - 1))
    with pytest.raises(UnreadableJUnit):
        read(path, whole[:cut])
    try:
        tests = read(path, whole[:cut] + data.draw(st.binary(max_size=4)) + whole[cut:])
    except UnreadableJUnit:
        return
    assert any(test.outcome is Outcome.FAILED for test in tests)


def test_secrets_are_masked_as_a_file_is_read(path: Path) -> None:
    login = "https://me:hunter2hunter2@host.example/a"
    body = f'<failure message="{login}">{login}</failure><property name="observe:x" value="{login}"/>'
    (test,) = read(path, f'<testsuite><testcase name="t">{body}</testcase></testsuite>')
    assert "hunter2" not in repr(test)
    assert repr(test).count("host.example") == 3
