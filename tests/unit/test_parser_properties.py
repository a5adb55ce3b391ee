"""Whatever they are given, the small parsers answer or refuse in their own words.

matrix.yaml, JUnit, pin files and causes have such tests beside their others.
"""

import contextlib
import json
import re
from urllib.parse import quote

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from pinbump.jobs.journal import Journal
from pinbump.jobs.spelling import Spelling
from pinbump.locks.lock import Lock
from pinbump.locks.locking import held_package
from pinbump.matrix import install_steps as steps
from pinbump.matrix.axes import normal_version, pin_label
from pinbump.model.outcomes import Outcome
from pinbump.model.results import CellResult
from pinbump.model.settings import Indexes
from pinbump.util import secrets, storage
from pinbump.util.errors import InputError
from pinbump.util.yaml_nodes import parse_document
from pinbump.wheels.access import find_access
from pinbump.wheels.family import Wheel
from pinbump.wheels.pages import parse_page
from support.project import REPOSITORY

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
SAMPLE = next(REPOSITORY.glob("tests/data/format-2/run/cells/release-*/result.json"))
PAGE = "https://index.example/torch/"
WHEEL = "torch-2.12.0-py3-none-any.whl"


def texts(*fragments):
    pieces = st.sampled_from([*fragments, " ", "\n"]) | st.text(max_size=2)
    return st.lists(pieces, max_size=10).map("".join)


def json_values(*words):
    leaves = st.none() | st.booleans() | st.integers(-1, 2) | st.sampled_from(["", *words])
    return st.recursive(
        leaves,
        lambda inner: (
            st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(words), inner, max_size=3)
        ),
        max_leaves=6,
    )


@seeded
@given(
    texts("2", ".12", ".0", ">=", "<", "==", "~=", ",", ".*", "v", "rc1", ".dev20260520", "+cpu", "latest")
)
def test_a_version_has_one_spelling_and_a_safe_label(typed):
    try:
        version = normal_version(typed)
    except ValueError as error:
        assert "rite" in str(error)
    else:
        assert normal_version(version) == version
        assert re.fullmatch(r"[a-z0-9._-]+", pin_label("pypi", version))


@seeded
@given(
    texts(
        "-e ", "-r ", "-C", "--no-deps ", "--index-url=", ".", "a/b", "[test]", "numpy", "==2", "'", "@", ";"
    )
)
def test_an_install_step_is_read_or_refused_and_never_names_an_index(tmp_path, line):
    with contextlib.suppress(InputError):
        node = parse_document(json.dumps(line).encode(), "matrix.yaml")
        step = steps.read_step(node)
        assert not [each for each in steps.flatten(step.requirements, tmp_path) if each.startswith("-i ")]
        steps.check_files(node, step, tmp_path)


@seeded
@given(
    texts("-r r.txt\n", "-r ", "-f ", "#", "\\\n", "--hash=a", "numpy", "\0", "https://u:p@h", "x" * 300),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_requirements_file_gives_whole_lines_in_any_encoding(tmp_path, text, encoding):
    def lines(encoding):
        (tmp_path / "r.txt").write_bytes(f"first\n{text}".encode(encoding))
        return list(steps.flatten(("-r r.txt",), tmp_path))

    assert lines(encoding) == lines("utf-8")
    assert lines(encoding)[0] == "first"


@seeded
@given(texts('<a href="', '">', WHEEL, "#sha256=", "<base href=", "//[", "http://", "<![", "&#", "%", "u:p@"))
def test_any_html_page_gives_usable_links_or_is_refused(html):
    try:
        page = parse_page(f'<a href="{WHEEL}">{html}{WHEEL}">'.encode(), PAGE, "torch")
    except ValueError:
        return
    assert page.links
    assert not [link for link in page.links if "://u:p@" in link.url]


@seeded
@given(
    st.dictionaries(
        st.sampled_from(["url", "hashes", "requires-python", "yanked"]), json_values("sha256", WHEEL)
    )
)
def test_any_json_page_gives_usable_links_or_is_refused(file):
    with contextlib.suppress(ValueError):
        file = {"filename": WHEEL, "url": WHEEL, "hashes": {}} | file
        page = parse_page(json.dumps({"files": [file]}).encode(), PAGE, "torch", "json")
        assert {type(text) for link in page.links for text in (link.requires_python, link.sha256)} <= {str}


@seeded
@given(
    texts("[global]\n", "index-url = ", "https://h/", "//[", "trusted-host=", "%", "timeout="),
    texts(
        "[[index]]\n",
        "[pip]\n",
        "index = ",
        "url = ",
        '"https://h"',
        "default = true\n",
        "1",
        "[1]",
        "pip = ",
    ),
)
@example("", "index = 1")
@example("[global]\nindex-url = https://[", "")
def test_any_installer_settings_give_an_index_or_an_input_error(project, tmp_path, pip, uv):
    for name, text in {"pip/pip.conf": pip, "uv/uv.toml": uv}.items():
        storage.write_text(tmp_path / "config" / name, text)
    with contextlib.suppress(InputError):
        access = find_access(Indexes(), project.root)
        assert secrets.mask(access.pypi)


@seeded
@given(st.text(min_size=8, alphabet="0123456789@:/ %#é"), texts("see ", "://"))
def test_a_password_is_masked_in_every_form(password, around):
    url = f"https://ci:{quote(password := f'pw{password}', safe='')}@mirror.example"
    secrets.forget()
    secrets.note_address(url)
    said = secrets.mask(f"{around}{url} {password}{around}")
    assert password not in said
    assert quote(password, safe="") not in said


@seeded
@given(st.data())
def test_a_damaged_result_is_read_whole_or_refused(tmp_path, data):
    document = place = json.loads(SAMPLE.read_bytes())
    while True:
        key = data.draw(st.sampled_from(list(place) if isinstance(place, dict) else range(len(place))))
        if not (isinstance(place[key], (dict, list)) and place[key] and data.draw(st.integers(0, 3))):
            break
        place = place[key]
    place[key] = data.draw(json_values("id", "../up", "completed"))
    (path := tmp_path / "result.json").write_text(json.dumps(document))
    with contextlib.suppress(storage.UnreadableFile):
        result = storage.read_json(path, CellResult)
        assert ".." not in "".join([result.cell.id, *(job.suite for job in result.jobs)])


@seeded
@given(st.integers(0, 700))
def test_a_lock_that_is_cut_short_is_refused(tmp_path, length):
    wheels = [Wheel(n, "1", f"{PAGE}{n}-1-py3-none-any.whl", channel="pypi") for n in ("torch", "triton")]
    lock = Lock(tuple(held_package(wheel, "0" * 64, PAGE, tmp_path) for wheel in wheels))
    lock.write(path := tmp_path / "pylock.toml", tmp_path)
    assert Lock.read(path) == lock
    path.write_bytes(path.read_bytes()[:length])
    with contextlib.suppress(storage.UnreadableFile):
        assert Lock.read(path) == lock


@pytest.mark.parametrize("failing_phase", ["setup", "call", "teardown"])
@seeded
@given(length=st.integers(0, 400))
def test_a_journal_that_is_cut_short_is_never_finished(tmp_path, failing_phase, length):
    events = []
    for when in ("setup", "call", "teardown"):
        outcome = "failed" if when == failing_phase else "passed"
        events.append(
            ["report", {"nodeid": "a", "when": when, "outcome": outcome, "message": "", "text": ""}]
        )
    lines = "".join(json.dumps(event) + "\n" for event in [*events, ["finished", {"status": 1}]])
    (tmp_path / "main.jsonl").write_text(lines[:length])
    journal = Journal(tmp_path, Spelling([], []), lambda test: None)
    journal.catch_up()
    assert (journal.status is not None) == (length >= len(lines))
    assert journal.status is None or [test.outcome for test in journal.results().values()] == [Outcome.FAILED]
