"""matrix.yaml as people type it."""

import re
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pinbump.matrix.load import load_matrix
from pinbump.model.settings import InstallStep
from pinbump.util.errors import InputError
from support.project import REPOSITORY
from support.wheels import PY

LEAST = "baseline: 2.11.0\ncandidates: 2.12.0\n"


@pytest.fixture
def load(tmp_path):
    def loaded(text, profile="", encoding="utf-8"):
        (tmp_path / "matrix.yaml").write_bytes(textwrap.dedent(text).encode(encoding))
        return load_matrix(tmp_path / "matrix.yaml", profile)

    return loaded


def ids(matrix):
    return [cell.id for cell in matrix.cells]


def test_the_defaults(load):
    matrix = load(LEAST)
    assert ids(matrix) == [f"baseline-release-2.11.0-cpu-{PY}", f"release-2.12.0-cpu-{PY}"]
    assert [suite.name for suite in matrix.suites] == ["export", "aoti"]
    assert [suite.name for suite in load(LEAST + "install: ExecuTorch==1.2.0").suites][-1] == "tosa"
    assert load(LEAST, "full").tier == "full"


def test_axes_exclude_include_and_profiles(load):
    text = """
        baseline: {channel: release, torch: "2.11.0"}
        candidates:
          - {channel: test, torch: "2.12.0"}
          - {channel: nightly, torch: latest}
        accelerators: [cpu, cu130]
        python: ["3.11"]
        env: {A: all}
        exclude:
          - {channel: nightly, accelerator: cu130}
        include:
          - {channel: nightly, accelerator: rocm7.2, env: {A: mine}}
          - {accelerator: cpu, env: {B: cpu}}
          - {accelerator: rocm7.2, channel: test, torch: ">=2.12,<2.14"}
        profiles:
          quick: {candidates: [{channel: pypi, torch: 2.12.1}], accelerators: cpu, include: []}
    """
    matrix = load(text)
    assert [(cell.id, cell.baseline) for cell in matrix.cells if cell.baseline] == [
        ("test-2.12.0-cpu-py311", "baseline-release-2.11.0-cpu-py311"),
        ("nightly-latest-cpu-py311", "baseline-release-2.11.0-cpu-py311"),
        ("test-2.12.0-cu130-py311", "baseline-release-2.11.0-cu130-py311"),
        ("nightly-latest-rocm7.2-py311", "baseline-release-2.11.0-rocm7.2-py311"),
        ("test-ge2.12_lt2.14-rocm7.2-py311", "baseline-release-2.11.0-rocm7.2-py311"),
    ]
    assert matrix.cell_env["nightly-latest-rocm7.2-py311"] == {"A": "mine"}
    assert matrix.cell_env["baseline-release-2.11.0-rocm7.2-py311"] == {"A": "all"}
    assert matrix.cell_env["baseline-release-2.11.0-cpu-py311"] == {"A": "all", "B": "cpu"}
    assert ids(load(text, "quick")) == ["baseline-release-2.11.0-cpu-py311", "pypi-2.12.1-cpu-py311"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_spellings_and_encodings_change_nothing(load, encoding):
    text = """
        x-pin: &pin {Channel: Stable, torch: v2.10}
        Baseline: *pin
        candidates:
          <<: *pin
          Channel: RC
        accelerators: CUDA12.6
        python: 3.10
        os: Linux
    """
    matrix = load(textwrap.dedent(text).replace("\n", "\r\n"), encoding=encoding)
    assert ids(matrix) == [
        "baseline-release-2.10-cu126-py310-linux-x86_64",
        "test-2.10-cu126-py310-linux-x86_64",
    ]


def test_install_steps(load, tmp_path):
    (tmp_path / "a b").mkdir()
    steps = """
install:
  - numpy >= 2; python_version > "3.9"
  - pip install --no-build-isolation -e .[test] -Ca=b
  - --no-deps './a b' six
"""
    assert load(LEAST + steps).install == (
        InstallStep(('numpy >= 2; python_version > "3.9"',)),
        InstallStep(("-e .[test]",), isolated=False, config_settings=("a=b",)),
        InstallStep(("./a b", "six"), no_deps=True),
    )


def test_the_baseline_can_be_the_repositorys_own_pin(load, tmp_path):
    (tmp_path / "requirements.txt").write_text("torch==2.11.0\ntorchvision==0.26.0\n")
    baseline, candidate = load("baseline: repo\ncandidates: 2.12.0\ncompanions: torchvision").cells
    assert baseline.id == f"baseline-pypi-2.11.0-cpu-{PY}"
    assert [cell.pin.companions[0].version for cell in (baseline, candidate)] == ["0.26.0", "latest"]


@pytest.mark.parametrize(
    ("line", "mend"),
    [
        ("acelerators: cpu", "Did you mean `accelerators`?"),
        ("baseline: 2.10.0", "first on line 1"),
        ("\tpython: 3.11", "Use spaces"),
        ("python: [3.11", "not valid YAML"),
        ("python: 3", "major and minor"),
        ("python: []", "is empty"),
        ("accelerators: cuda", "cu130"),
        ("os: freebsd", "Choose from"),
        ("include: {channel: nightley, torch: latest}", "Did you mean `nightly`?"),
        ("include: {torch: 2.13.0+cpu}", "under `accelerators`"),
        ("include: {torch: newest}", "not a version"),
        ("include: {os: macos, accelerator: cu130}", "builds no wheels"),
        ("exclude: {accelerator: cu130}", "matches no candidate"),
        ("companions: [torch]", "not its own companion"),
        ("install: --extra-index-url https://me:secret@example.invalid x", "under `indexes`"),
        ("install: executorch=1.2", "not a requirement"),
        ("install: -r absent.txt", "does not exist"),
        ("suites: {exprot: builtin}", "Did you mean `export`?"),
        ("suites: {a: {pytest: absent}}", "does not exist"),
        ("suites: {a: {pytest: ., command: x}}", "needs one of"),
        ("suites: {a: {pytest: ., timeout: -1}}", "above zero"),
        ("suites: {a: {command: make && make test}}", "no shell"),
        ("suites: {a: {command: x, junit: ../out.xml}}", "inside the project"),
        ("suites: {../a: {command: x}}", "cannot name a suite"),
        ("suites: {}", "nothing would be tested"),
        ("indexes: {pytorch: me:secret@example.invalid}", "starts with https://"),
        ("indexes: {pypi: '${NOT_SET_ANYWHERE}'}", "is not set"),
        ("known: {test: a, expires: 2027-01-01}", "needs `reason`"),
        ("known: {test: a, link: 'https://example.invalid', expires: 01/02/2027}", "year first"),
        ("profiles: {other: {tier: ful}}", "Did you mean `full`?"),
        ("env: &loop {<<: *loop}", "loops"),
    ],
)
def test_a_mistake_gets_the_file_the_line_and_the_mend(load, line, mend):
    with pytest.raises(InputError, match=r"matrix\.yaml:3: ") as raised:
        load(LEAST + line)
    assert mend in str(raised.value)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("", "empty"),
        ("- a", "key: value"),
        ("baseline: 2.11.0", "`candidates` is missing"),
        ("baseline: 2.11.0\ncandidates: []", "no candidate cell"),
        ("baseline: repo\ncandidates: latest", "pins no exact torch"),
        ("a: " + "[" * 5000, "nested too deeply"),
        ("a: &a [*a]", "an alias loops"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "100,000 values",
        ),
        (f"{LEAST}profiles: { {f'p{n}': {} for n in range(101)} }", "more than 100 profiles"),
        (f"{LEAST}python:\xa03.11", "Line 3 has a no-break space"),
        (f"```yaml\n{LEAST}```", "Remove any ``` lines"),
        ("#" * (2 << 20), "larger than 1 MiB"),
        (f"baseline: 1.0\ncandidates: {[f'2.{n}' for n in range(2001)]}", "more than 2000 cells"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_is_no_matrix_is_refused(load, text, says):
    with pytest.raises(InputError, match=re.escape(says)):
        load(text)


def test_a_bad_matrix_is_exit_status_2_before_any_request(project, index):
    project.matrix(pyhton="3.11")
    done = project.run()
    assert done.status == 2
    assert index.requests == []
    assert not done.out.exists()
    assert re.search(r"matrix\.yaml:\d+: unknown key `pyhton`", done.stderr)


@pytest.mark.parametrize("profile", ["", "release", "nightly", "replay-2.12", "full"])
def test_the_projects_own_matrix(profile):
    matrix = load_matrix(REPOSITORY / "matrix.yaml", profile)
    assert [suite.name for suite in matrix.suites] == ["export", "aoti", "tosa"]


WORDS = "baseline candidates include exclude suites install known env name torch wheel channel python pytest"
VALUES = st.recursive(
    st.sampled_from(
        [*WORDS.split(), "2.12", "latest", "nightly", "''", "'>=2'", "'-e'", "'a b['", "~", "'é/..'"]
    ),
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{', '.join(items)}]")
        | st.lists(st.tuples(st.sampled_from(WORDS.split()), inner), max_size=3).map(
            lambda pairs: "{" + ", ".join(f"{key}: {value}" for key, value in pairs) + "}"
        )
    ),
    max_leaves=6,
)


@settings(derandomize=True, database=None, max_examples=300, deadline=None)
@given(
    st.dictionaries(
        st.sampled_from([*WORDS.split()[:8], "companions", "runners", "indexes"]), VALUES, max_size=2
    )
)
def test_any_document_gives_safe_ids_or_an_input_error(tmp_path_factory, keys):
    path = tmp_path_factory.getbasetemp() / "any.yaml"
    top = {"baseline": "2.11.0", "candidates": "2.12.0"} | keys
    path.write_text("".join(f"{key}: {value}\n" for key, value in top.items()), "utf-8")
    try:
        assert all(re.fullmatch(r"[a-z0-9._-]+", cell_id) for cell_id in ids(load_matrix(path)))
    except InputError as error:
        assert re.search(r"any\.yaml:\d+: ", str(error))
