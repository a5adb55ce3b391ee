"""A package for which any tool's setting names an index never comes from PyPI, and uv's settings apply."""

import pytest

from pinbump.locks.lock import downloads_of
from pinbump.locks.uv import Uv
from pinbump.model.results import SetupFailed
from support.locking import lock_cells, run_uv, write_pyproject
from support.project import BASELINE, script
from support.wheels import sdist, source_tree, torch, wheel

OURS = wheel("inhouse", "1", ["six"], code="OURS = True")
APP = '[project]\nname = "app"\nversion = "1"\ndependencies = ["inhouse"]\n'
EXPLICIT = '[tool.uv]\nindex = [{name = "a", url = "URL", explicit = true}]\nsources.inhouse.index = "a"'
POETRY = '[[tool.poetry.source]]\nname = "a"\nurl = "URL"\npriority = '
PDM = '[[tool.pdm.source]]\nname = "a"\nurl = "URL"\n'


@pytest.fixture
def namesake(project, index, private):
    """Writes files and sets variables, in which URL is the private index and FOLDER holds its wheel."""
    project.serve_releases()
    private.add("pypi", OURS)
    index.add("pypi", wheel("inhouse", "1"), wheel("inhouse", "9"), wheel("six", "1"))
    (folder := project.root.parent / "wheels").mkdir()
    (folder / OURS.filename).write_bytes(OURS.data)

    def spelt(text):
        return text.replace("URL", f"{private.url}/simple").replace("FOLDER", folder.as_uri())

    return spelt


def is_ours(lock):
    return [file.hashes["sha256"] for file in downloads_of(lock.entry("inhouse"))] == [OURS.sha256]


@pytest.mark.parametrize(
    ("place", "text"),
    [
        ("pyproject.toml", '[tool.uv]\nextra-index-url = ["URL"]'),
        ("pyproject.toml", '[tool.uv]\nextra-index-url = ["URL"]\nindex-strategy = "unsafe-best-match"'),
        ("pyproject.toml", '[tool.uv]\nfind-links = ["../wheels"]'),
        ("pyproject.toml", '[tool.uv.pip]\nextra-index-url = ["URL"]'),
        ("pyproject.toml", EXPLICIT),
        ("pyproject.toml", f'{POETRY}"supplemental"'),
        ("pyproject.toml", f'{POETRY}"explicit"\n[tool.poetry.dependencies]\ninhouse.source = "a"'),
        ("pyproject.toml", PDM),
        ("pyproject.toml", f'{PDM}type = "find_links"'.replace("URL", "FOLDER")),
        ("uv.toml", '[[index]]\nurl = "URL"'),
        ("../config/uv/uv.toml", 'extra-index-url = ["URL"]'),
        ("../config/pip/pip.conf", "[global]\nextra-index-url = URL"),
        ("wanted.txt", "--extra-index-url URL"),
        ("wanted.txt", "-f ../wheels"),
        ("UV_INDEX", "ours=URL"),
        ("UV_FIND_LINKS", "FOLDER"),
        ("PIP_EXTRA_INDEX_URL", "URL"),
    ],
)
def test_another_index_wins_over_a_newer_namesake(project, namesake, monkeypatch, place, text):
    files = {"pyproject.toml": APP, "wanted.txt": "inhouse\n"}
    if place.isupper():
        monkeypatch.setenv(place, namesake(text))
    else:
        files[place] = files.get(place, "") + namesake(text)
    project.write(files)
    [baseline] = lock_cells(project, install="-r wanted.txt", only_baseline=True)
    assert is_ours(baseline)


@pytest.mark.parametrize(
    ("place", "text"),
    [
        ("pyproject.toml", '[[tool.uv.index]]\nurl = "URL"\ndefault = true'),
        ("pyproject.toml", f'{POETRY}"primary"'),
        ("pyproject.toml", PDM.replace('"a"', '"pypi"')),
        ("wanted.txt", "--index-url URL"),
    ],
)
def test_an_index_in_pypis_place_is_the_only_one_but_for_pinbumps_own_needs(
    project, namesake, private, place, text
):
    files = {"pyproject.toml": APP, "wanted.txt": "inhouse\n"}
    project.write(files | {place: files[place] + namesake(text)})
    with pytest.raises(SetupFailed, match="six was not found"):
        lock_cells(project, install="-r wanted.txt")
    private.add("pypi", wheel("six", "1"))
    del private.pages["/simple/pytest/"], private.pages["/simple/pluggy/"]
    assert is_ours(lock_cells(project, install="-r wanted.txt", only_baseline=True)[0])


def test_an_index_that_lacks_the_version_or_is_down_is_not_passed_over(project, namesake, private):
    project.write({"wanted.txt": namesake("--extra-index-url URL\ninhouse>=2")})
    with pytest.raises(SetupFailed, match="inhouse"):
        lock_cells(project, install="-r wanted.txt")
    private.login = "me:unknown"
    project.write({"wanted.txt": namesake("--extra-index-url URL\ninhouse")})
    with pytest.raises(SetupFailed):
        lock_cells(project, install="-r wanted.txt")


def test_a_package_that_another_needs_keeps_its_index(project, namesake, index):
    index.add("pypi", wheel("plugin", "1", ["inhouse"]))
    project.write({"pyproject.toml": APP.replace("inhouse", "plugin") + namesake(EXPLICIT)})
    assert is_ours(lock_cells(project, install="-r pyproject.toml", only_baseline=True)[0])


def test_an_index_that_copies_some_of_pypi_does_not_hold_a_package_back(project, namesake, index, private):
    private.add("pypi", wheel("six", "1"))
    index.add("pypi", wheel("six", "2"))
    project.write({"wanted.txt": namesake("--extra-index-url URL\ninhouse\nsix>=2")})
    [baseline] = lock_cells(project, install="-r wanted.txt", only_baseline=True)
    assert is_ours(baseline)
    assert baseline.versions["six"] == "2"


def test_what_comes_with_torch_is_freed_from_such_an_index_at_once(project, index, private, monkeypatch):
    parts = [f"nvidia-{name}" for name in ("cublas", "cufft", "cufile", "curand", "cusolver", "nvtx")]
    index.add("release", torch("2.11.0+cpu", ["cuda-toolkit==1"]))
    index.add("pypi", wheel("cuda-toolkit", "1", [f"{part}==2" for part in parts]))
    index.add("pypi", *(wheel(part, version) for part in parts for version in "12"))
    private.add("pypi", *(wheel(part, "1") for part in parts[1:]), wheel("nvidia-nccl", "1"))
    project.write({"wanted.txt": f"--extra-index-url {private.url}/simple"})
    commands, attempt = [], Uv.attempt
    monkeypatch.setattr(Uv, "attempt", lambda uv, words: commands.append(words) or attempt(uv, words))
    [baseline] = lock_cells(project, install="-r wanted.txt", only_baseline=True)
    assert {name: each for name, each in baseline.versions.items() if "nvidia" in name} == dict.fromkeys(
        parts, "2"
    )
    assert sum("compile" in words for words in commands) <= 4


def test_nor_does_it_hold_back_a_version_that_a_pin_names(project, namesake, index, private):
    private.add("pypi", wheel("six", "1"))
    index.add("pypi", wheel("six", "2"))
    project.write({"wanted.txt": namesake("--extra-index-url URL\ninhouse\nsix")})
    pin = {"channel": "release", "torch": "2.11.0", "install": ["six==2"]}
    [baseline] = lock_cells(project, baseline=pin, install="-r wanted.txt", only_baseline=True)
    assert is_ours(baseline)
    assert baseline.versions["six"] == "2"


def test_nor_does_it_hold_back_what_a_build_needs(project, namesake, index, private):
    private.add("pypi", wheel("backend", "2"))
    index.add("pypi", wheel("backend", "1"), wheel("backend", "2"))
    project.write(
        source_tree("app", build="from inhouse import OURS", build_requires=["backend<2", "inhouse"])
    )
    project.write({"wanted.txt": namesake("--extra-index-url URL\n-e .")})
    project.matrix(install="-r wanted.txt")
    done = project.pinbump("cell", BASELINE, "--out", "out")
    assert done.status == 0, done


def test_a_locked_package_of_pypi_stays_pypis(project, namesake, private, monkeypatch):
    write_pyproject(project, ["six"])
    run_uv(project, "lock")
    private.add("pypi", wheel("six", "3"))
    monkeypatch.setenv("UV_EXTRA_INDEX_URL", namesake("URL"))
    assert lock_cells(project, locked="uv.lock", only_baseline=True)[0].versions["six"] == "1"


def test_builds_and_setup_steps_get_the_projects_sources_and_settings(project, namesake, index, private):
    private.add("pypi", wheel("second", "1", code="OURS = True"))
    index.add("pypi", wheel("second", "9"), wheel("helper", "1"))
    build = "import os, helper, torch; from inhouse import OURS\n"
    build += "BUILT = [os.environ['ARCH'], SETTINGS['mode'], torch.__version__]"
    index.add("pypi", sdist("kernels", build=build, build_requires=["inhouse"]))
    project.write(source_tree("app", build="from inhouse import OURS", build_requires=["inhouse"]))
    settings = """
        [tool.uv]
        extra-index-url = ["URL"]
        extra-build-dependencies.kernels = ["helper", {requirement = "torch", match-runtime = true}]
        extra-build-variables.kernels.ARCH = "sm_90"
        config-settings.mode = "fast"
        dependency-metadata = [{name = "kernels", version = "1.0", requires-dist = ["six"]}]
    """
    project.write({"pyproject.toml": (project.root / "pyproject.toml").read_text() + namesake(settings)})
    check = "import six, kernels_built as k; from second import OURS\n"
    check += "assert k.BUILT == ['sm_90', 'fast', '2.11.0+cpu'], k.BUILT"
    steps = [["python", "-m", "pip", "install", "second"]]
    project.matrix(install=["kernels", "-e ."], setup=steps, suites={"built": script(check)})
    done = project.pinbump("cell", BASELINE, "--suite", "built", "--out", "out")
    assert [test["outcome"] for test in done.result(BASELINE)["jobs"][-1]["tests"]] == ["passed"], done


def test_no_build_isolation_builds_beside_the_cells_torch(project, index):
    project.serve_releases()
    index.add("pypi", sdist("kernels", build="import torch; BUILT = torch.__version__"))
    write_pyproject(project, ["kernels"], tool={"uv": {"no-build-isolation": True}})
    project.matrix(install="-r pyproject.toml", suites={"built": script("import kernels_built")})
    done = project.pinbump("cell", BASELINE, "--suite", "built", "--out", "out")
    assert done.packages(BASELINE)["kernels"] == "1.0", done


@pytest.mark.parametrize(
    ("settings", "versions"),
    [
        ({"resolution": "lowest-direct"}, {"six": "1", "sympy": "2"}),
        ({"exclude-newer": "2021-01-01"}, {"six": "1", "sympy": "1"}),
    ],
)
def test_the_projects_way_of_choosing_applies_and_does_not_hold_torch_back(
    project, index, settings, versions
):
    index.add("release", torch("2.11.0+cpu", ["sympy"]), torch("2.12.0+cpu", ["sympy>=2"]))
    for version, year in (("1", 2020), ("2", 2022)):
        uploaded = f'data-upload-time="{year}-01-01T00:00:00Z"'
        index.add("pypi", wheel("six", version), wheel("sympy", version), attributes=uploaded)
    write_pyproject(project, ["torch", "six>=1"], tool={"uv": settings})
    baseline, candidate = lock_cells(project, install="-r pyproject.toml")
    assert versions.items() <= baseline.versions.items()
    assert {"six": "1", "sympy": "2"}.items() <= candidate.versions.items()


def test_a_bump_resolves_the_projects_own_package_and_not_its_namesake(project, namesake, index, private):
    private.add("pypi", wheel("picky", "1", ["torch<2.12"]))
    index.add("pypi", wheel("picky", "9"))
    index_url = f"--extra-index-url {index.url}/whl/cpu"
    project.write({"requirements.txt": namesake(f"{index_url}\n--extra-index-url URL\ntorch==2.11.0\npicky")})
    project.matrix()
    done = project.pinbump("bump", "2.12.0")
    assert done.status == 3, done
    assert "picky cannot be installed with torch 2.12.0" in done.stderr
    assert not index.asked("picky-9")


def test_an_index_of_nothing_but_copies_changes_no_version(project, namesake, index, private):
    private.add("pypi", wheel("six", "1"))
    index.add("pypi", wheel("six", "2"), wheel("lib", "1"), wheel("lib", "2", ["six>=2"]))
    project.write({"wanted.txt": namesake("--extra-index-url URL\nlib")})
    [baseline] = lock_cells(project, install="-r wanted.txt", only_baseline=True)
    assert {"lib": "2", "six": "2"}.items() <= baseline.versions.items()


@pytest.mark.parametrize("torch_source", [{}, {"torch": {"index": "pytorch"}}])
@pytest.mark.parametrize("install", [["-r pyproject.toml"], ["-r pyproject.toml", "-e ./libs/member"]])
def test_a_workspaces_member_is_found_with_no_lock(project, namesake, index, torch_source, install):
    index.add("pypi", wheel("member", "9"))
    files = source_tree("member")
    files["pyproject.toml"] += '[project]\nname = "member"\nversion = "1.0"'
    project.write({f"libs/member/{file}": text for file, text in files.items()})
    settings = {
        "workspace": {"members": ["libs/*"]},
        "sources": {"member": {"workspace": True}, **torch_source},
        "index": [{"name": "pytorch", "url": f"{index.url}/whl/cu130", "explicit": True}],
    }
    write_pyproject(project, ["torch", "member"], tool={"uv": settings})
    folder = lock_cells(project, install=install, only_baseline=True)[0].entry("member").directory
    assert (folder.path, folder.editable) == ("libs/member", True)
