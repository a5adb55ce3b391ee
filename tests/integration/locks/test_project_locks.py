"""A project's own lock, compiled files and sources. Most tests stop at the cells' locks, for speed."""

import re

import pytest
import tomli_w

from pinbump.locks.lock import downloads_of
from pinbump.model.results import SetupFailed
from support.locking import lock_cells, run_uv, write_pyproject
from support.project import BASELINE, CANDIDATE, script
from support.wheels import BACKEND, sdist, source_tree, torch, wheel

OLD_NEEDS = ["sympy>=1.13", "triton==3.6", "nvidia-cudnn-cu12==9.1"]
NEW_NEEDS = ["sympy>=1.14", "triton==3.7", "nvidia-cudnn-cu13==9.2"]
LOCKED = {"six": "1.15", "sympy": "1.13", "triton": "3.6", "nvidia-cudnn-cu12": "9.1"}
NEWER = {"six": "1.17", "sympy": "1.14", "triton": "3.7", "nvidia-cudnn-cu13": "9.2"}
MOVED = {**NEWER, "six": "1.15"}


@pytest.fixture
def locked_then(project, index):
    """PyPI as it was when the project was locked. Calling the result releases newer versions."""
    index.add("pypi", torch("2.11.0", OLD_NEEDS), *(wheel(*each) for each in LOCKED.items()))
    index.add("release", torch("2.11.0+cpu", OLD_NEEDS), torch("2.12.0+cpu", NEW_NEEDS))
    return lambda: index.add("pypi", *(wheel(*each) for each in NEWER.items()))


def own_versions(lock):
    return {name: version for name, version in lock.versions.items() if name in LOCKED | NEWER}


def git_package(project, name):
    """A repository, whose branch gets another commit when the second result is called."""
    folder = project.root.parent / name
    project.write({f"../{name}/{file}": text for file, text in source_tree(name).items()})
    project.git("init", "-q", "-b", "main", folder)
    project.git("-C", folder, "add", "-A")

    def commit():
        project.git("-C", folder, "commit", "-q", "--allow-empty", "-m", "change")
        return project.git("-C", folder, "rev-parse", "HEAD")

    return folder.as_uri(), commit


def test_uv_lock_is_held_with_its_sources_and_only_forced_moves_are_made(
    project, index, private, locked_then, monkeypatch
):
    private.add("pypi", wheel("inhouse", "1", code="OURS = True"))
    private.login = "me:hunter2-secret"
    monkeypatch.setenv("UV_INDEX_OURS_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_OURS_PASSWORD", "hunter2-secret")
    index.add("pypi", wheel("inhouse", "1"), wheel("tool", "1.0"), wheel("docs", "1"))
    index.add("pypi", wheel("torchvision", "0.26.0", ["torch==2.11.0"]))
    for version, fitting in (("0.26.0", "2.11.0"), ("0.26.1", "2.11.0"), ("0.27.0", "2.12.0")):
        index.add("release", wheel("torchvision", f"{version}+cpu", [f"torch=={fitting}"]))
    repository, commit = git_package(project, "tool")
    locked_commit = commit()
    settings = {
        "sources": {"inhouse": {"index": "ours"}, "tool": {"git": repository, "branch": "main"}},
        "index": [{"name": "ours", "url": f"{private.url}/simple", "explicit": True}],
    }
    groups = {"dependency-groups": {"dev": ["tool"], "docs": ["docs"]}}
    write_pyproject(
        project, ["torch==2.11.0", "torchvision", "six", "inhouse"], tool={"uv": settings}, **groups
    )
    run_uv(project, "lock")
    locked_then()
    private.add("pypi", wheel("inhouse", "2"))
    commit()
    project.matrix(locked="uv.lock", suites={"ours": script("from inhouse import OURS; import tool_built")})
    done = project.run("--suite", "ours")
    assert done.status == 0, done
    assert not done.categories
    assert (LOCKED | {"inhouse": "1", "torchvision": "0.26.0+cpu"}).items() <= done.packages(BASELINE).items()
    assert (MOVED | {"inhouse": "1", "torchvision": "0.27.0+cpu"}).items() <= done.packages().items()
    assert not done.packages().keys() & {"docs", "app", "nvidia-cudnn-cu12"}
    assert locked_commit in (done.out / "cells" / CANDIDATE / "pylock.toml").read_text("utf-8")
    assert "sympy 1.13 → 1.14" in done.markdown
    assert "nvidia-cudnn-cu12 9.1 removed" in done.markdown
    assert "stale" not in done.markdown
    assert not any("hunter2" in path.read_text("utf-8") for path in done.out.rglob("*") if path.is_file())


def test_a_limit_of_the_projects_own_is_not_moved(project, locked_then):
    write_pyproject(project, ["torch", "sympy<1.14"])
    run_uv(project, "lock")
    locked_then()
    with pytest.raises(SetupFailed, match=r"torch's need of sympy>=1\.14 .*sympy<1\.14") as failed:
        lock_cells(project, locked="uv.lock")
    assert "packages-with-an-index" not in str(failed.value)
    assert failed.value.fault.in_project


def test_a_stale_lock_and_an_unused_one_are_named(project, index, locked_then):
    index.add("pypi", wheel("gone", "1"), wheel("added", "1"))
    write_pyproject(project, ["torch", "six", "gone"])
    run_uv(project, "lock")
    locked_then()
    write_pyproject(project, ["torch", "six>=1.16", "added"])
    before = (project.root / "uv.lock").read_bytes()
    baseline, _ = lock_cells(project, locked="uv.lock")
    stale, differs = baseline.remarks
    assert stale.startswith("uv.lock is stale: gone is no longer required; it has six 1.15, and the project")
    assert "it lacks added" in stale
    assert differs == f"{BASELINE} differs from uv.lock: six 1.15 → 1.17"
    assert (project.root / "uv.lock").read_bytes() == before
    assert lock_cells(project, install=[])[0].remarks[0].startswith("uv.lock is not used")
    assert not lock_cells(project, locked=False)[0].remarks


def test_a_workspace_is_installed_with_its_overrides(project, index, locked_then):
    index.add("pypi", wheel("picky", "1", ["six<1"]), wheel("member", "1.0"))
    for folder, name in ((".", "app"), ("libs/member", "member")):
        project.write({f"{folder}/{file}": text for file, text in source_tree(name).items()})
    system = (project.root / "pyproject.toml").read_text("utf-8")
    project.write({"libs/member/pyproject.toml": f'{system}[project]\nname = "member"\nversion = "1.0"'})
    settings = {
        "workspace": {"members": ["libs/*"]},
        "sources": {"member": {"workspace": True}},
        "override-dependencies": ["six>=1.15"],
    }
    write_pyproject(project, ["torch", "picky", "member"], tool={"uv": settings})
    project.write({"pyproject.toml": (project.root / "pyproject.toml").read_text("utf-8") + system})
    run_uv(project, "lock")
    locked_then()
    baseline, _ = lock_cells(project, locked="uv.lock")
    assert own_versions(baseline) == LOCKED
    assert baseline.entry("app").directory.path == "."
    assert baseline.entry("member").directory.path == "libs/member"
    assert not baseline.remarks


def test_pylock_keeps_a_file_that_is_not_pypis_and_checks_hashes(project, index, private, locked_then):
    private.add("pypi", wheel("inhouse", "1", code="OURS = True"))
    index.add("pypi", wheel("inhouse", "1"))
    project.write({"wanted.txt": "torch\nsix\ninhouse"})
    run_uv(project, "pip", "compile", "wanted.txt", "-o", "pylock.toml", "--index", f"{private.url}/simple")
    locked_then()
    baseline, candidate = lock_cells(project, locked="pylock.toml")
    assert own_versions(baseline) == LOCKED
    assert own_versions(candidate) == MOVED
    assert downloads_of(candidate.entry("inhouse"))[0].url.startswith(private.url)

    index.add("pypi", wheel("six", "1.15", code="altered = True"))
    project.matrix(locked="pylock.toml")
    done = project.run()
    assert done.status == 3, done
    assert re.search("(?i)hash mismatch", done.markdown)


def poetry_package(name, version, code="", groups=("main",), **more):
    file = wheel(name, version, code=code)
    files = [{"file": file.filename, "hash": f"sha256:{file.sha256}"}]
    return {"name": name, "version": version, "groups": list(groups), "files": files, **more}


def test_poetry_lock_is_held_with_its_groups_extras_and_sources(project, index, private, locked_then):
    private.add("pypi", wheel("inhouse", "1", code="OURS = True"), wheel("inhouse", "2"))
    index.add(
        "pypi", *(wheel(name, version) for name in ("inhouse", "lint", "docs", "fast") for version in "12")
    )
    settings = f"""
        [tool.poetry]
        package-mode = false
        source = [{{name = "ours", url = "{private.url}/simple", priority = "explicit"}}]
        extras = {{speed = ["fast"]}}
        [tool.poetry.dependencies]
        python = "^3.10"
        torch = "~2.11"
        six = "^1.15"
        fast = {{version = "*", optional = true}}
        inhouse = {{version = "*", source = "ours"}}
        [tool.poetry.group]
        dev = {{dependencies = {{lint = "*"}}}}
        docs = {{optional = true, dependencies = {{docs = "*"}}}}
    """
    source = {"type": "legacy", "url": f"{private.url}/simple", "reference": "ours"}
    packages = [
        *(poetry_package(*each) for each in LOCKED.items()),
        poetry_package("six", "1.17", markers='python_version < "3"'),
        poetry_package("torch", "2.11.0", dependencies=dict.fromkeys(LOCKED.keys() - {"six"}, "*")),
        poetry_package("inhouse", "1", "OURS = True", source=source),
        poetry_package("lint", "1", groups=["dev"]),
        poetry_package("docs", "1", groups=["docs"]),
        poetry_package("fast", "1", optional=True, markers='extra == "speed"'),
    ]
    lock = tomli_w.dumps({"package": packages, "metadata": {"lock-version": "2.1"}})
    project.write({"pyproject.toml": "\ufeff" + settings, "poetry.lock": lock})
    locked_then()
    baseline, candidate = lock_cells(project, locked={"file": "poetry.lock", "extras": ["speed"]})
    assert own_versions(baseline) == LOCKED
    assert own_versions(candidate) == MOVED
    assert {"inhouse": "1", "lint": "1", "fast": "1"}.items() <= candidate.versions.items()
    assert "docs" not in candidate.versions
    assert not baseline.remarks

    baseline, _ = lock_cells(project, locked=False, install=["-r pyproject.toml", "--group docs"])
    assert {"inhouse": "2", "docs": "2"}.items() <= baseline.versions.items()
    assert baseline.entry("inhouse").index == f"{private.url}/simple"

    moved = {"torch": "2.12.0", "install": "inhouse==2"}
    _, candidate = lock_cells(project, locked="poetry.lock", candidates=[moved])
    assert downloads_of(candidate.entry("inhouse"))[0].url.startswith(private.url)
    assert candidate.versions["inhouse"] == "2"

    del index.pages["/simple/six/"][wheel("six", "1.15").filename]
    with pytest.raises(SetupFailed, match=r"finding the versions of poetry\.lock") as failed:
        lock_cells(project, locked="poetry.lock")
    assert not failed.value.fault.in_project


def test_a_poetry_package_keeps_its_index_its_commit_and_its_folder(project, index, private):
    project.serve_releases()
    private.add("pypi", wheel("inhouse", "1", code="OURS = True"))
    index.add("pypi", *(wheel(name, "9") for name in ("inhouse", "tool", "near")))
    repository, commit = git_package(project, "tool")
    locked_commit = commit()
    commit()
    project.write({f"near/{file}": text for file, text in source_tree("near").items()})
    needs = ["inhouse", f"tool @ git+{repository}@main"]
    project.write(source_tree("app", requires=needs) | {"app/__init__.py": ""})
    settings = f"""
        [tool.poetry]
        name = "app"
        source = [{{name = "ours", url = "{private.url}/simple", priority = "explicit"}}]
        dependencies.inhouse = {{version = "*", source = "ours"}}
        dependencies.tool = {{git = "{repository}", branch = "main"}}
        dev-dependencies.near = {{path = "near", develop = true}}
    """
    project.write({"pyproject.toml": (project.root / "pyproject.toml").read_text("utf-8") + settings})
    assert lock_cells(project, install="-e .")[0].versions["inhouse"] == "1"

    sources = {
        "inhouse": {"type": "legacy", "url": f"{private.url}/simple"},
        "tool": {"type": "git", "url": repository, "reference": "main", "resolved_reference": locked_commit},
        "near": {"type": "directory", "url": "near"},
    }
    packages = [{"name": name, "version": "1.0", "source": source} for name, source in sources.items()]
    project.write({"poetry.lock": tomli_w.dumps({"package": packages, "metadata": {"lock-version": "1.1"}})})
    baseline, _ = lock_cells(project, locked="poetry.lock")
    assert baseline.entry("tool").vcs.commit_id == locked_commit
    assert baseline.entry("near").directory.path == "near"
    assert baseline.entry("app").directory.editable
    assert not baseline.remarks


@pytest.mark.parametrize("install", ["-r requirements.txt", "-c requirements.txt six"])
def test_a_compiled_file_moves_with_torch_unless_its_input_forbids_it(project, locked_then, install):
    project.write({"requirements.in": "torch\nsix"})
    run_uv(project, "pip", "compile", "requirements.in", "-o", "requirements.txt", "--generate-hashes")
    locked_then()
    baseline, candidate = lock_cells(project, install=install)
    assert own_versions(baseline) == LOCKED
    assert own_versions(candidate) == MOVED
    project.write({"requirements.in": "torch\nsix\nsympy<1.14"})
    with pytest.raises(SetupFailed, match=r"sympy<1\.14"):
        lock_cells(project, install=install)
    project.write({"requirements.in": "torch\nsix\neinops"})
    assert "requirements.txt is stale: it lacks einops" in lock_cells(project, install=install)[0].remarks[0]


def test_what_is_not_locked_bends_and_what_torch_forces_may_move_another(project, index, locked_then):
    index.add("pypi", wheel("algebra", "1", ["sympy<1.14"]), wheel("algebra", "2", ["sympy"]))
    index.add("pypi", wheel("plugin", "1", ["six"]), wheel("plugin", "2", ["six>=1.17"]))
    locked_then()
    project.write({"locked.txt": "# autogenerated by pip-compile\nalgebra==1\nsix==1.15\nsympy==1.13"})
    baseline, candidate = lock_cells(project, install=["plugin", "-r locked.txt"])
    assert {"plugin": "1", "six": "1.15", "algebra": "1"}.items() <= baseline.versions.items()
    assert {"plugin": "1", "six": "1.15", "algebra": "2"}.items() <= candidate.versions.items()


def test_the_locked_torch_is_checked_by_its_hash(project, index, locked_then):
    write_pyproject(project, ["torch"])
    run_uv(project, "lock")
    for file in (project.root / "uv.lock", project.root / "pyproject.toml"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    index.add("pypi", torch("2.11.0", OLD_NEEDS, code="altered = True"))
    with pytest.raises(SetupFailed, match=r"hash mismatch: torch 2\.11\.0"):
        lock_cells(project, locked="uv.lock", baseline={"channel": "pypi", "torch": "2.11.0"})


def test_a_package_that_uv_builds_without_isolation_finds_the_cells_torch(project, index):
    project.serve_releases()
    index.add("pypi", sdist("kernels", build="import torch; BUILT = torch.__version__"))
    write_pyproject(project, ["kernels"], tool={"uv": {"no-build-isolation-package": ["kernels"]}})
    check = script("import kernels_built, torch; assert kernels_built.BUILT == torch.__version__")
    project.matrix(install="-r pyproject.toml", suites={"built": check})
    done = project.pinbump("cell", BASELINE, "--suite", "built")
    assert done.status == 0, done


def test_in_a_plain_file_only_torchs_own_pins_move(project, locked_then):
    locked_then()
    frozen = "torch==2.11.0\nsix==1.15\ntriton==3.6\nnvidia-cudnn-cu12==9.1\n"
    project.write({"requirements.txt": frozen})
    assert own_versions(lock_cells(project, install="-r requirements.txt")[1]) == MOVED
    project.write({"requirements.txt": frozen + "sympy==1.13"})
    with pytest.raises(SetupFailed, match=r"sympy==1\.13"):
        lock_cells(project, install="-r requirements.txt")


def test_without_a_lock_a_group_has_its_sources_and_constraints(project, index, locked_then):
    locked_then()
    index.add("pypi", wheel("tool", "1.0"), wheel("lint", "1"), wheel("lint", "2"))
    repository, commit = git_package(project, "tool")
    commit()
    settings = {"sources": {"tool": {"git": repository}}, "constraint-dependencies": ["six<1.16"]}
    groups = {"dependency-groups": {"dev": ["tool", "lint==1"]}}
    write_pyproject(project, ["torch==2.11.0", "six"], tool={"uv": settings}, **groups)
    baseline, _ = lock_cells(project, install=["-r pyproject.toml", "--group dev", "lint==2"])
    assert baseline.entry("tool").vcs
    assert {"six": "1.15", "lint": "2"}.items() <= baseline.versions.items()


def test_a_pins_own_install_wins_over_the_project_and_is_reported(project, index):
    project.serve_releases()
    index.add("pypi", *(wheel(name, version) for name in ("ao", "mine") for version in "123"))
    index.add("pypi", wheel("torchcodec", "1", code="import torch; assert '2.11' in torch.__version__"))
    project.write({"setup.cfg": "[metadata]\nname = mine", "requirements.txt": "ao==1\ntorchcodec\nmine"})
    project.matrix(install="-r requirements.txt", candidates=[{"torch": "2.12.0", "install": ["ao==2"]}])
    done = project.run()
    assert done.packages(BASELINE)["ao"] == "1", done
    assert done.packages()["ao"] == "2"
    assert "More than torch differed" in done.markdown
    assert "ao 1 → 2" in done.markdown
    assert "this checkout is mine, but a prebuilt mine 3 is installed" in done.stderr
    assert done.categories == {"torchcodec": "new"}
    assert done.status == 1


def test_a_uv_lock_whose_wheels_have_no_hash_is_read(project, index, locked_then):
    write_pyproject(project, ["torch", "six"])
    run_uv(project, "lock")
    lock = project.root / "uv.lock"
    lock.write_text(re.sub(r', hash = "[^"]+"', "", lock.read_text()))
    locked_then()
    assert own_versions(lock_cells(project, locked="uv.lock", only_baseline=True)[0]) == LOCKED


def test_a_pylock_keeps_its_default_group_and_lets_torchs_triton_move(project, index, locked_then):
    def entry(name, version, marker, address):
        file = wheel(name, version, code="" if name == "six" else "# PyTorch's build")
        wheels = [{"url": f"{address}/{file.filename}", "hashes": {"sha256": file.sha256}}]
        return {
            "name": name,
            "version": version,
            "marker": f"'{marker}' in dependency_groups",
            "wheels": wheels,
        }

    packages = [
        entry("six", "1.15", "default", f"{index.url}/packages"),
        entry("triton", "3.6", "default", "http://127.0.0.1:9/files"),
    ]
    groups = {"default-groups": ["default"], "dependency-groups": ["default", "dev"]}
    project.write({"pylock.toml": tomli_w.dumps({"lock-version": "1.0", **groups, "packages": packages})})
    write_pyproject(project, ["torch", "six"], **{"dependency-groups": {"dev": []}})
    locked_then()
    _, candidate = lock_cells(project, locked={"file": "pylock.toml", "groups": ["dev"]})
    assert own_versions(candidate) == MOVED


def test_pdm_lock_is_held_with_its_groups_and_its_source(project, index, private, locked_then):
    private.add("pypi", wheel("inhouse", "1", code="OURS = True"), wheel("inhouse", "2"))
    index.add("pypi", *(wheel(name, version) for name in ("inhouse", "lint", "docs") for version in "12"))
    project.write({f"near/{file}": text for file, text in source_tree("near").items()})
    settings = {
        "source": [{"name": "ours", "url": f"{private.url}/simple"}],
        "dev-dependencies": {"test": ["lint", "-e near @ file:///${PROJECT_ROOT}/near"], "docs": ["docs"]},
    }
    write_pyproject(project, ["torch", "six", "inhouse"], tool={"pdm": settings})
    packages = [
        *(poetry_package(*each, groups=["default"]) for each in LOCKED.items()),
        poetry_package("torch", "2.11.0", groups=["default"]),
        poetry_package("inhouse", "1", "OURS = True", ["default"]),
        poetry_package("colorama", "1", groups=["default"], marker='sys_platform == "none"'),
        poetry_package("lint", "1", groups=["test"]),
        {"name": "near", "version": "1.0", "groups": ["test"], "path": "./near", "editable": True},
    ]
    project.write(
        {"pdm.lock": tomli_w.dumps({"metadata": {"groups": ["default", "test"]}, "package": packages})}
    )
    locked_then()
    baseline, candidate = lock_cells(
        project, locked="pdm.lock", baseline={"channel": "release", "torch": "repo"}
    )
    assert own_versions(baseline) == LOCKED
    assert own_versions(candidate) == MOVED
    assert {"inhouse": "1", "lint": "1"}.items() <= candidate.versions.items()
    assert candidate.entry("near").directory.editable
    assert not candidate.versions.keys() & {"docs", "colorama"}
    assert not baseline.remarks


def test_a_poetry_project_with_no_build_backend_gets_poetrys(project, index):
    project.serve_releases()
    index.add("pypi", wheel("poetry-core", "2", files={"poetry/core/masonry/api.py": BACKEND}))
    project.write({"pyproject.toml": '[tool.poetry]\nname = "app"', "poetry.lock": "[metadata]"})
    project.write({"src/app/__init__.py": "", "build.py": "NAME = 'app'"})
    assert lock_cells(project, locked="poetry.lock", only_baseline=True)[0].entry("app").directory.editable
    assert "build-system" not in (project.root / "pyproject.toml").read_text()


def test_a_project_is_installed_on_a_python_that_it_does_not_allow_yet(project, index, locked_then):
    project.write(source_tree("app", build="METADATA.append('Requires-Python: <3.9')"))
    own = '[project]\nname = "app"\nversion = "1.0"\nrequires-python = "<3.9"\n'
    project.write({"pyproject.toml": own + (project.root / "pyproject.toml").read_text()})
    project.matrix(install="-e .")
    done = project.pinbump("cell", BASELINE, "--out", "out")
    assert done.status == 0, done


def test_an_old_torch_gets_a_numpy_that_it_can_use(project, index):
    index.add("release", torch("2.2.0+cpu"), torch("2.12.0+cpu"))
    index.add("pypi", wheel("numpy", "1.26"), wheel("numpy", "2.0"))
    assert [each.versions["numpy"] for each in lock_cells(project, baseline="2.2.0", install="numpy")] == [
        "1.26"
    ] * 2
