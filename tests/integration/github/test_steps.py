"""The plan, the cache, and what a step says to its runner."""

import os
import shutil

import pytest
import tomli

from pinbump.cli.commands.github import _show
from pinbump.github import artifacts, cache, runner
from pinbump.github.adopt import caller_workflows
from pinbump.github.annotations import annotations_of
from pinbump.github.layout import HOSTED_RUNNERS
from pinbump.github.planning import plan_jobs
from pinbump.github.relevance import is_unrelated
from pinbump.locks.lock import Lock
from pinbump.model.specs import Request
from pinbump.model.triage import Problem, Triage, Verdict
from pinbump.pipeline.scope import load_scope
from pinbump.report.markdown import render_markdown
from pinbump.util.errors import InputError
from pinbump.util.platforms import SYSTEMS
from pinbump.util.storage import UnreadableFile
from support.github_syntax import commands_in, outputs_in
from support.project import CANDIDATE
from support.wheels import PY, pack, torch, wheel


@pytest.fixture
def plan(project):
    return lambda: {job.cell: job for job in plan_jobs(load_scope(Request()), project.root / "out")}


def test_each_cell_is_locked_for_its_own_machine(project, index, plan):
    project.serve_releases()
    index.add("release", torch("2.11.0"), torch("2.12.0"))
    tags = {
        "linux-x86_64": "manylinux_2_28_x86_64",
        "linux-aarch64": "manylinux_2_28_aarch64",
        "macos-arm64": "macosx_14_0_arm64",
        "windows-x86_64": "win_amd64",
    }
    index.add("pypi", *(wheel("native", "1.0", tag=f"cp{PY[2:]}-cp{PY[2:]}-{tag}") for tag in tags.values()))
    index.add("pypi", wheel("colorama", "0.4.6"))
    runners = {"windows-x86_64": ["self-hosted", "big"]}
    project.matrix(os=list(tags), install=["native"], runners=runners)
    jobs = plan()
    assert len(jobs) == 8
    for system, tag in tags.items():
        job = jobs[f"release-2.12.0-cpu-{PY}-{system}"]
        lock = tomli.loads((project.root / "out/cells" / job.cell / "pylock.toml").read_text("utf-8"))
        packages = {entry["name"]: entry for entry in lock["packages"]}
        assert [file["url"].endswith(f"{tag}.whl") for file in packages["native"]["wheels"]] == [True]
        assert ("colorama" in packages) == system.startswith("windows")  # pytest needs it only there
        assert list(job.runner) == runners.get(system, [HOSTED_RUNNERS[system]])
    # A baseline and its candidate share an entry.
    assert sum({job.cache_key: job.cache_bytes for job in jobs.values()}.values()) == cache.BUDGET
    assert len({job.cache_key for job in jobs.values()}) == 4
    assert HOSTED_RUNNERS.keys() == SYSTEMS.keys()


@pytest.mark.parametrize(
    ("keys", "served", "locked"),
    [
        ({}, ["2_28", "2_39"], "2.0"),
        ({"containers": {"cpu": "old"}}, ["2_28", "2_34"], "1.0"),
        ({"containers": {"cpu": "new"}}, ["2_39"], "1.0"),
    ],
)
def test_a_lock_suits_the_runners_glibc(project, index, plan, keys, served, locked):
    project.serve_releases()
    for number, glibc in enumerate(served, 1):
        index.add("pypi", wheel("native", f"{number}.0", tag=f"py3-none-manylinux_{glibc}_x86_64"))
    project.matrix(os=["linux-x86_64"], install=["native"], **keys)
    lock = tomli.loads((project.root / "out/cells" / min(plan()) / "pylock.toml").read_text("utf-8"))
    assert [each["version"] for each in lock["packages"] if each["name"] == "native"] == [locked]


def test_a_project_with_lfs_files_has_them_checked_out(project, plan):
    project.serve_releases()
    project.matrix()
    project.write({".gitattributes": "*.pt filter=lfs\n", "weights.pt": ""})
    project.commit()
    assert {job.lfs for job in plan().values()} == {True}


def test_the_cache_key_changes_with_whatever_a_job_downloads_or_builds(project, index, plan):
    project.serve_releases()
    index.add("pypi", wheel("six", "1.15"))
    own = [{"channel": "release", "torch": "2.12.0", "install": ["six"]}]
    keys = set()
    for more in ({}, {"candidates": own}, {"setup": [["make"]]}, {"containers": {"cpu": "ci"}}):
        project.matrix(**more)
        keys.add(plan()[CANDIDATE].cache_key)
    assert len(keys) == 4


def test_a_python_that_cannot_be_installed_fails_its_cells(project, plan, monkeypatch):
    monkeypatch.setenv("PATH", "")
    project.serve_releases()
    project.matrix(python=["3.99"])
    assert plan() == {}
    result = (project.root / "out/cells/release-2.12.0-cpu-py399/result.json").read_text("utf-8")
    assert "setup_failed" in result
    assert "No interpreter found" in result


def test_a_cell_that_cannot_be_locked_gets_a_result_and_no_job(project, index, plan):
    project.serve_releases()
    index.add("release", torch("2.13.0+cpu", requires=["no-such-package"]))
    project.matrix(candidates=["2.13.0", "2.12.0"])
    assert list(plan())[1:] == [CANDIDATE]
    result = project.root / f"out/cells/release-2.13.0-cpu-{PY}/result.json"
    assert "setup_failed" in result.read_text("utf-8")


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        (
            {"candidates": [f"2.12.{n}" for n in range(256)]},
            "257 jobs of 257 cells, and GitHub runs at most 256",
        ),
        ({"os": ["linux-x86_64", "macos-arm64"], "containers": {"cpu": "ci"}}, "containers only on Linux"),
        ({"accelerators": ["cpu", "cu130"]}, "runners: {cu130: LABEL}"),
        (
            {"os": ["linux-x86_64", "macos-arm64"], "install": ["--no-build-isolation native"]},
            "cannot be locked",
        ),
    ],
)
def test_a_matrix_that_github_cannot_run_is_refused_before_any_request(project, index, plan, keys, says):
    project.matrix(**keys)
    with pytest.raises(InputError) as refused:
        plan()
    assert says in str(refused.value)
    assert index.requests == []


def test_only_a_change_to_the_pin_or_a_watched_file_is_tested(project):
    project.matrix(pins={"patterns": ["PT=([0-9.]+)"]})
    (project.root / "app").mkdir()
    (project.root / "matrix.yaml").rename(project.root / "app/matrix.yaml")
    project.write({"app/build.sh": "PT=2.11.0", "app/Dockerfile": "FROM scratch", "app/net.py": ""})
    project.commit()

    def is_tested(files, globs=(".ci/*",)):
        project.git("checkout", "-q", "-B", "change", "main")
        project.write(files)
        project.commit()
        scope = load_scope(Request(project.root / "app/matrix.yaml", base="main"))
        return not is_unrelated(scope, globs)

    assert not is_tested({"app/net.py": "import torch", "matrix.yaml": "another project's"})
    assert is_tested({"app/net.py": "import torch"}, globs=())
    assert is_tested({".ci/docker/é.sh": "make"})
    assert is_tested({"app/build.sh": "PT=2.12.0"})
    assert is_tested({"app/build.sh": "the pin is gone"})
    assert is_tested({"app/Dockerfile": "FROM scratch\nRUN pip install torch==2.12.0"})
    assert is_tested({"app/matrix.yaml": (project.root / "app/matrix.yaml").read_text() + "reruns: 1"})


def test_outside_a_workflow_a_step_is_bad_input(project):
    done = project.pinbump("github", "previous", "--name", "nightly")
    assert done.status == 2
    assert "GITHUB_EVENT_PATH" in done.stdout
    assert project.pinbump("github", "previous", "--name", "a --> b").status == 2


def test_a_cache_over_its_share_is_cut_down_or_not_saved(project):
    project.serve_releases()
    project.matrix()
    assert project.pinbump("cell", CANDIDATE, "--out", "out").status == 0
    folder = project.root.parent / "uv cache"
    lock = Lock.read(project.root / "out/cells" / CANDIDATE / "pylock.toml")
    cells = list(project.root.parent.glob(f"pinbump cache/envs/*/{CANDIDATE}"))
    kept = [
        (cache.trim(folder, lock, limit, cells), any(folder.rglob("_pytest.data")))
        for limit in (10**9, 10**5, 1)
    ]
    assert kept == [(True, True), (True, False), (False, False)]


def test_only_a_cells_own_files_are_unpacked(tmp_path, monkeypatch):
    names = ["result.json", "logs/unit.log", "../out.log", "logs/../../x.log", "pylock.toml", "run.json"]
    (folder := tmp_path / "downloads" / "p-1-attempt10-a").mkdir(parents=True)
    (folder / "artifact").write_bytes(pack(dict.fromkeys((f"a/{name}" for name in names), "x" * 100)))
    for other in ("p-1-attempt9-a", "p-2-attempt11-a", "p-1-plan"):
        shutil.copytree(folder, folder.with_name(other))
    [upload] = artifacts.newest_uploads(folder.parent, "p-1").values()
    upload.unpack(tmp_path / "out" / "a")
    found = sorted(path.name for path in (tmp_path / "out").rglob("*.*"))
    assert upload.attempt == 10
    assert found == ["result.json", "unit.log"]
    monkeypatch.setattr(artifacts, "SIZE_LIMIT", 150)
    with pytest.raises(UnreadableFile, match="more than 150 bytes"):
        upload.unpack(tmp_path / "out" / "a")


def test_others_text_adds_no_command_and_no_output(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GITHUB_OUTPUT", str(tmp_path / "output"))
    text = "100%0A\r::error::forged\n ::warning::forged ##[error]forged"
    with pytest.raises(KeyError), runner.shielded():
        print(text, end="")
        os.environ["GITHUB_OUTPUT"]
    runner.annotate("notice", text, title="a::b,file=c")
    runner.set_outputs(verdict="regression\nEOF")
    [command] = commands_in(capsys.readouterr().out)
    assert command.startswith("::notice title=a%3A%3Ab%2Cfile=c::100%250A")
    assert outputs_in((tmp_path / "output").read_text()) == {"verdict": "regression\nEOF"}


def test_annotations_fit_githubs_limit_and_lead_with_the_verdict(tmp_path):
    problems = tuple(Problem(effect, "broken") for effect in Verdict for _ in range(30))
    found = annotations_of(Triage(Verdict.REGRESSION, "Regression", (), (), (), problems, ()), tmp_path)
    assert [each.level for each in found] == ["error"] * 10 + ["warning"] * 10
    assert found[0].message == "Regression"


def test_a_summary_over_the_limit_is_shortened_and_not_dropped(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary"))
    monkeypatch.setenv("GITHUB_OUTPUT", str(tmp_path / "output"))
    problems = tuple(Problem(Verdict.INCONCLUSIVE, "broken", trace="é" * 3000) for _ in range(500))
    triage = Triage(Verdict.INCONCLUSIVE, "Inconclusive", (), (), (), problems, ())
    assert len(render_markdown(triage).encode()) > 1 << 20
    assert _show(triage, tmp_path) == 3
    summary = (tmp_path / "summary").read_bytes()
    assert len(summary) <= 1 << 20
    assert b"Inconclusive" in summary
    assert b"(500)" in summary


def test_adopting_takes_a_few_lines():
    for text in caller_workflows("owner/pinbump@release/1").values():
        assert "uses: owner/pinbump/.github/workflows/matrix.yml@release/1\n" in text
        assert len(text.splitlines()) <= 17
    with pytest.raises(InputError, match="OWNER/pinbump@REF"):
        caller_workflows("owner/pinbump")
