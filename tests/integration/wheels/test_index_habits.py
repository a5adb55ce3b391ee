"""The real index's untidy habits: ROCm's packages, old wheels, cut pages, old nightlies."""

import json
from datetime import timedelta

import pytest

from pinbump.pipeline.folder import today
from pinbump.util import platforms
from support.wheels import PY, rocm_sdist, torch, wheel

LINUX, ARM = "cp311-cp311-manylinux_2_28_x86_64", "cp311-cp311-manylinux_2_28_aarch64"
ROCM = "rocm7.14"


def night(days_ago, base="2.13.0"):
    return f"{base}.dev{today() - timedelta(days=days_ago):%Y%m%d}"


def versions(cell):
    return {name: each["version"] for name, each in cell["wheels"].items()}


def serve_rocm(project):
    needs = ["rocm[libraries,device-all]==7.14.*", "filelock"]
    rocm = rocm_sdist(
        "7.14.0",
        [
            "rocm-sdk-core==7.14.0",
            "rocm-sdk-libraries==7.14.0; extra == 'libraries'",
            "rocm-sdk-device-gfx942==7.14.0; extra == 'device-all'",
            "six; extra == 'libraries'",
            "rocm-sdk-devel==7.14.0; extra == 'devel'",
        ],
    )
    parts = [wheel(f"rocm-sdk-{part}", "7.14.0") for part in ("core", "libraries", "device-gfx942", "devel")]
    torches = [torch(f"{version}+{ROCM}", needs) for version in ("2.11.0", "2.12.0")]
    project.index.add("release", *torches, rocm, *parts, wheel("filelock", "1.0"), accelerator=ROCM)
    project.index.add("pypi", wheel("rocm", "0.1.0"), wheel("filelock", "2.0"), wheel("six", "1.0"))
    project.matrix(accelerators=ROCM)


def test_what_pypi_cannot_satisfy_comes_from_the_channel_with_its_extras(project):
    serve_rocm(project)
    assert list(versions(project.plan()["cells"][1])) == [
        "torch",
        "rocm",
        "rocm-sdk-core",
        "rocm-sdk-libraries",
        "rocm-sdk-device-gfx942",
    ]


def test_a_pinned_dependency_is_the_channels_unless_pypi_has_that_very_file(project, index):
    copy = wheel("sympy", "1.13.1")
    index.add("release", torch("2.12.0+cpu", ["sympy==1.13.1", "triton==3.7.0", "private==1.0"]))
    index.add("release", copy, wheel("triton", "3.7.0", code="# PyTorch's build"))
    index.add("pypi", copy, wheel("triton", "3.7.0"))
    project.matrix()
    assert list(versions(project.plan()["cells"][1])) == ["torch", "triton"]


def test_a_torch_whose_dependency_no_index_satisfies_is_unavailable(project, index):
    index.add("release", torch("2.12.0+cpu", ["rocm[libraries]==7.15.*"]))
    index.add("pypi", wheel("rocm", "0.1.0"))
    project.matrix()
    assert "no rocm==7.15.* wheel" in project.plan()["cells"][1]["reason"]


def test_older_arm_wheels_have_no_local_tag(project, index):
    index.add("release", torch("2.11.0", tag=ARM), torch("2.11.0+cpu", tag=LINUX))
    index.add("release", torch("2.12.0+cpu", tag=ARM))
    index.add("release", wheel("torchvision", "0.24.1", ["torch==2.11.0"], tag=ARM))
    index.add("release", wheel("torchvision", "0.27.0+cpu", ["torch==2.12.0"], tag=ARM))
    project.matrix(python="3.11", os="linux-aarch64", companions="torchvision")
    baseline, candidate = project.plan()["cells"]
    assert versions(baseline) == {"torch": "2.11.0", "torchvision": "0.24.1"}
    assert versions(candidate) == {"torch": "2.12.0+cpu", "torchvision": "0.27.0+cpu"}


def test_an_ancient_pure_python_wheel_does_not_stand_in_for_a_missing_build(project, index):
    project.serve_releases()
    index.add("release", wheel("torchvision", "0.2.0", ["torch"], tag="py2.py3-none-any"))
    index.add("release", wheel("torchvision", "0.27.0+cpu", ["torch==2.12.0"], tag=LINUX))
    project.matrix(python="3.14", os="linux", companions="torchvision")
    candidate = project.plan()["cells"][1]
    assert candidate["status"] == "unavailable"
    assert "0.27.0 is built for Python 3.11" in candidate["reason"]


def test_a_missing_wheel_names_the_pythons_that_have_one(project, index):
    tags = [f"cp3{minor}-cp3{minor}-manylinux_2_28_x86_64" for minor in (10, 9)]
    index.add("release", *(torch("2.11.0+cpu", tag=tag) for tag in (*tags, "cp312-cp312-win_amd64")))
    project.matrix(python="3.13", os="linux")
    assert "2.11.0 is built for Python 3.9, 3.10." in project.pinbump("plan").stdout


@pytest.fixture
def machine(monkeypatch):
    """Pretend to be another machine, which can install wheels of these platforms."""

    def become(system, *tags):
        for module in ("util.platforms", "wheels.targets", "wheels.resolve"):
            monkeypatch.setattr(f"pinbump.{module}.installable_platforms", lambda: tags)
        for module in ("util.platforms", "wheels.targets"):
            monkeypatch.setattr(f"pinbump.{module}.running_system", lambda: system)

    return become


def test_wheels_that_this_machine_cannot_install_are_not_ready(project, index, machine):
    machine("linux-x86_64", "linux_x86_64", "manylinux_2_26_x86_64", "manylinux_2_17_x86_64")
    index.add("release", torch("2.11.0+cpu", tag="cp311-cp311-manylinux_2_17_x86_64"))
    index.add("release", torch("2.12.0+cpu", tag=LINUX), torch("2.12.0+cpu", tag=ARM))
    project.matrix(python="3.11", os=["linux", "linux-aarch64"], candidates="latest")
    cells = {cell["id"]: cell for cell in project.plan()["cells"]}
    assert cells["baseline-release-2.11.0-cpu-py311-linux-x86_64"]["status"] == "ready"
    assert cells["release-latest-cpu-py311-linux-aarch64"]["status"] == "ready"
    reason = cells["release-latest-cpu-py311-linux-x86_64"]["reason"]
    assert "needs manylinux_2_28_x86_64, and the machine offers manylinux_2_26_x86_64" in reason


@pytest.mark.parametrize(
    ("system", "platform", "local"),
    [("macos-x86_64", "macosx_10_9_x86_64", ""), ("windows-arm64", "win_arm64", "+cpu")],
)
def test_a_machine_that_no_matrix_can_name_gets_its_own_wheels(
    project, index, machine, system, platform, local
):
    machine(system, platform)
    index.add("release", torch("2.11.0+cpu", tag=LINUX), torch("2.12.0+cpu", tag=LINUX))
    index.add("release", torch(f"2.11.0{local}", tag=f"cp311-none-{platform}"))
    project.matrix(python="3.11")
    baseline, candidate = project.plan()["cells"]
    assert baseline["wheels"]["torch"]["url"].endswith(f"{platform}.whl")
    assert system in candidate["reason"]


def test_a_missing_device_names_the_variable_that_overrules_the_driver(project):
    assert "PINBUMP_DEVICES=cuda" in platforms.lacking_here("cu130", "")


@pytest.mark.parametrize("end", [b"<br/>", b'<a href="/whl/cpu/torch-2.12', b"<ht"])
def test_a_page_that_is_cut_short_is_an_outage_and_not_an_older_latest(project, index, end):
    project.serve_releases()
    whole = index.html("/whl/cpu/torch/")
    part = whole[: whole.index(end) + len(end)]
    index.faults["/torch/$"] = lambda handler: handler.reply(200, part, Content_Type="text/html")
    project.matrix(candidates="latest")
    candidate = project.plan()["cells"][1]
    assert candidate["outage"] is True
    assert "cut short" in candidate["reason"]


def test_a_metadata_file_that_is_cut_short_is_not_believed(project, index):
    project.serve_releases()
    vision = wheel("torchvision", "0.26.0+cpu", ["torch==2.11.0"])
    index.add("release", vision)
    index.files[f"/whl/cpu/{vision.filename}.metadata"] = vision.metadata.partition(b"Requires")[0]
    project.matrix(companions="torchvision")
    assert [cell["status"] for cell in project.plan()["cells"]] == ["ready", "unavailable"]


def test_a_folder_in_place_of_pypi_is_refused_if_uv_could_not_read_it(project, index):
    (project.root / "simple/pytest").mkdir(parents=True)
    project.matrix(indexes={"pytorch": f"{index.url}/whl", "pypi": (project.root / "simple").as_uri()})
    done = project.pinbump("plan")
    assert done.status == 2
    assert "index.html" in done.stderr


def serve_old_nightly(project):
    """The baseline and its torchvision have left their pages."""
    old = [
        torch(f"{night(90, '2.12.0')}+cpu"),
        wheel("torchvision", f"{night(89, '0.27.0')}+cpu", [f"torch=={night(90, '2.12.0')}"]),
    ]
    new = [
        torch(f"{night(0)}+cpu"),
        wheel("torchvision", f"{night(0, '0.28.0')}+cpu", [f"torch=={night(0)}"]),
    ]
    project.index.add("nightly", *old, *new)
    project.index.unlist("nightly", *old)
    project.matrix(
        baseline={"channel": "nightly", "torch": night(90, "2.12.0")},
        candidates={"channel": "nightly", "torch": "latest"},
        companions="torchvision",
    )
    return old


def test_a_nightly_that_is_no_longer_listed_is_found_at_its_old_address(project):
    serve_old_nightly(project)
    plan = project.plan()
    assert versions(plan["cells"][0]) == {
        "torch": f"{night(90, '2.12.0')}+cpu",
        "torchvision": f"{night(89, '0.27.0')}+cpu",
    }
    assert "too old for the index to list" in plan["warnings"][0]


def test_a_nightly_that_is_gone_names_the_way_out(project, index):
    old = serve_old_nightly(project)
    del index.files[f"/whl/nightly/cpu/{old[0].filename}"]
    baseline = project.plan()["cells"][0]
    assert "--no-validate --write" in baseline["reason"]
    assert baseline["nearest"] == [night(0)]


def test_a_nightly_that_left_its_page_after_a_run_is_installed_from_the_lock(project, index):
    old = torch(f"{night(59)}+cpu")
    index.add("nightly", old, torch(f"{night(0)}+cpu"))
    project.matrix(
        baseline={"channel": "nightly", "torch": night(59)},
        candidates={"channel": "nightly", "torch": "latest"},
    )
    first = project.run()
    assert first.status == 0, first
    index.unlist("nightly", old)
    assert project.pinbump("clean", "--all").status == 0
    again = project.run("--from", "out", out="again")
    assert again.status == 0, again
    index.files[f"/whl/nightly/cpu/{old.filename}"] = torch(f"{night(59)}+cpu", code="# other bytes").data
    assert project.pinbump("clean", "--all").status == 0
    changed = project.run("--from", "out", out="changed")
    assert changed.status == 3, changed
    assert "Hash mismatch" in changed.stdout


def test_a_folder_with_no_pages_serves_as_pytorchs_index(project, index, tmp_path):
    (folder := tmp_path / "whl/cpu/torch").mkdir(parents=True)
    for file in (torch("2.11.0+cpu"), torch("2.12.0+cpu")):
        (folder / file.filename).write_bytes(file.data)
    project.matrix(indexes={"pytorch": (tmp_path / "whl").as_uri(), "pypi": f"{index.url}/simple"})
    done = project.run()
    assert done.status == 0, done


def test_rocm_is_built_from_its_sdist_and_installed_with_its_extras(project, monkeypatch):
    serve_rocm(project)
    monkeypatch.setenv("PINBUMP_DEVICES", "rocm")
    cell = f"baseline-release-2.11.0-rocm7.14-{PY}"
    done = project.pinbump("cell", cell, "--out", "out")
    assert done.states(cell) == {"smoke": "completed"}, done
    packages = done.packages(cell)
    assert packages["rocm"] == packages["rocm-sdk-device-gfx942"] == "7.14.0"
    assert packages["six"] == "1.0"
    assert packages["filelock"] == "2.0"
    assert "rocm-sdk-devel" not in packages


def test_a_json_page_whose_addresses_do_not_end_in_the_files_name(project, index):
    files = []
    for number, file in enumerate((torch("2.11.0+cpu"), torch("2.12.0+cpu"))):
        index.files[f"/whl/blobs/{number}"] = file.data
        files.append(
            {"filename": file.filename, "url": f"/whl/blobs/{number}", "hashes": {"sha256": file.sha256}}
        )
    page = json.dumps({"meta": {"api-version": "1.0"}, "name": "torch", "files": files}).encode()
    kind = "application/vnd.pypi.simple.v1+json"
    index.faults["/cpu/torch/$"] = lambda handler: handler.reply(200, page, Content_Type=kind)
    project.matrix()
    done = project.run()
    assert done.status == 0, done
