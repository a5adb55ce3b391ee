"""Choosing wheels from an index that behaves like PyTorch's."""

import json
from collections import Counter
from datetime import timedelta

import pytest

from pinbump.pipeline.folder import today
from support.index import Index, cut, stall, status
from support.project import CANDIDATE
from support.wheels import PY, torch, wheel

LINUX, ARM = "cp311-cp311-manylinux_2_28_x86_64", "cp311-cp311-manylinux_2_28_aarch64"
MAC, WINDOWS = "cp311-none-macosx_11_0_arm64", "cp311-cp311-win_amd64"
LATEST = [{"channel": "nightly", "torch": "latest"}]


def night(days_ago, base="2.13.0"):
    return f"{base}.dev{today() - timedelta(days=days_ago):%Y%m%d}"


def versions(plan):
    return {
        cell["id"]: {name: wheel["version"] for name, wheel in cell["wheels"].items()}
        for cell in plan["cells"]
    }


def candidates(plan):
    return [cell for cell in plan["cells"] if cell["role"] == "candidate"]


def chosen(plan, package="torch"):
    return [cell["wheels"].get(package, {}).get("version") for cell in candidates(plan)]


def test_each_channel_is_read_from_its_own_page(project, index):
    wheels = {"release": "2.12.0+cpu", "test": "2.12.0+cpu", "nightly": f"{night(0)}+cpu", "pypi": "2.12.0"}
    built = {channel: torch(version, code=f"# {channel}") for channel, version in wheels.items()}
    for channel, file in built.items():
        index.add(channel, file)
    project.matrix(candidates=[{"channel": channel, "torch": "latest"} for channel in wheels])
    found = [cell["wheels"]["torch"] for cell in candidates(project.plan())]
    folders = ["whl/cpu", "whl/test/cpu", "whl/nightly/cpu", "packages"]
    names = [file.filename.replace("+", "%2B") for file in built.values()]
    assert [each["url"] for each in found] == [
        f"{index.url}/{a}/{b}" for a, b in zip(folders, names, strict=True)
    ]
    assert [each["sha256"] for each in found] == [None if c == "nightly" else built[c].sha256 for c in built]
    assert not index.asked(r"\.whl$")


def test_any_system_and_python_is_planned_from_this_machine(project, index):
    for version in ("2.11.0", "2.12.0"):
        tags = (LINUX, ARM, WINDOWS, "cp312-cp312-win_amd64", "cp311-cp311-musllinux_1_2_x86_64")
        index.add("release", torch(version, tag=MAC), *(torch(f"{version}+cpu", tag=tag) for tag in tags))
        index.add("release", *(torch(f"{version}+cu130", tag=t) for t in tags), accelerator="cu130")
    project.matrix(
        python="3.11", accelerators=["cpu", "cu130"], os=["linux", "linux-aarch64", "macos", "windows"]
    )
    files = {
        cell["id"]: cell["wheels"]["torch"]["url"].rpartition("/")[2] for cell in candidates(project.plan())
    }
    assert len(files) == 7  # no CUDA on macOS
    assert files["release-2.12.0-cpu-py311-macos-arm64"] == f"torch-2.12.0-{MAC}.whl"
    assert files["release-2.12.0-cu130-py311-linux-aarch64"] == f"torch-2.12.0%2Bcu130-{ARM}.whl"
    assert files["release-2.12.0-cpu-py311-windows-x86_64"] == f"torch-2.12.0%2Bcpu-{WINDOWS}.whl"
    assert files["release-2.12.0-cpu-py311-linux-x86_64"] == f"torch-2.12.0%2Bcpu-{LINUX}.whl"


def test_foreign_wheels_on_a_page_are_not_taken(project, index):
    index.add("release", torch("2.11.0+cpu"), torch("2.12.0+cu130"), torch("2.12.0", tag=LINUX))
    project.matrix(python="3.11", os="linux")
    assert chosen(project.plan()) == [None]


def test_an_accelerator_is_a_pattern_and_not_a_list(project, index):
    index.add("release", torch("2.11.0+rocm9.1"), torch("2.12.0+rocm9.1"), accelerator="rocm9.1")
    project.matrix(accelerators="rocm9.1")
    assert chosen(project.plan()) == ["2.12.0+rocm9.1"]


def test_latest_is_the_newest_version_complete_for_every_cell(project, index):
    for ago in range(4):
        index.add("nightly", torch(f"{night(ago)}+cpu", tag=LINUX), torch(night(ago), tag=MAC))
    index.add("nightly", torch("2.14.0+cpu"))  # not a nightly, though it is listed there
    index.add("nightly", *(torch(f"{night(ago)}+cu130", tag=LINUX) for ago in (2, 3)), accelerator="cu130")
    keys = {
        "candidates": LATEST,
        "python": "3.11",
        "accelerators": ["cpu", "cu130"],
        "os": ["linux", "macos"],
    }
    project.matrix(**keys)
    plan = project.plan()
    assert {version.partition("+")[0] for version in chosen(plan)} == {night(2)}
    assert [each["version"] for each in plan["passed_over"]] == [night(0), night(1)]
    assert "cu130, Python 3.11, linux-x86_64" in plan["passed_over"][0]["lacks"][0]
    assert plan["warnings"] == []
    assert chosen(project.plan("--cell", "nightly*macos*")) == [night(2)]
    project.matrix(**keys, exclude={"channel": "nightly", "accelerator": "cu130"})
    assert chosen(project.plan()) == [f"{night(0)}+cpu", night(0)]


@pytest.mark.parametrize(("age", "warns"), [(3, False), (4, True)])
def test_an_old_answer_is_warned_of(project, index, age, warns):
    index.add("nightly", torch(f"{night(age)}+cpu"))
    project.matrix(candidates=LATEST)
    assert (f"{age} days old" in project.pinbump("plan").stderr) is warns


def test_a_range_takes_the_newest_inside_it(project, index):
    index.add("release", *(torch(f"{v}+cpu") for v in ("2.12.0", "2.12.1", "2.12.2rc1", "2.13.0")))
    index.add("release", torch("2.12.3+cpu"), attributes='data-yanked=""')
    index.add("nightly", torch(f"{night(0, '2.14.0')}+cpu"), torch(f"{night(1)}+cpu"))
    project.matrix(candidates=[">=2.12,<2.13", {"channel": "nightly", "torch": ">=2.13,<2.14"}])
    assert chosen(project.plan()) == ["2.12.1+cpu", f"{night(1)}+cpu"]


def test_a_missing_version_names_its_neighbours_and_never_falls_back(project, index):
    index.add("release", *(torch(f"{version}+cpu") for version in ("2.10.0", "2.11.0", "2.13.0")))
    index.add("test", torch("2.12.0+cpu"))
    index.add("pypi", torch("2.12.0"))
    project.matrix()
    (cell,) = candidates(project.plan())
    assert cell["status"] == "unavailable"
    assert cell["wheels"] == {}
    assert cell["outage"] is False
    assert cell["nearest"] == ["2.11.0", "2.13.0"]
    assert cell["other_channels"] == ["test", "pypi"]
    done = project.pinbump("plan")
    assert done.status == 3
    assert "Nearest complete: 2.11.0, 2.13.0. Channels that have it: test, pypi." in done.stdout


def test_a_403_is_a_missing_page(project, index):
    project.matrix(candidates=LATEST)
    (cell,) = candidates(project.plan())
    assert cell["outage"] is False
    assert "HTTP 403" in cell["reason"]
    assert f"{index.url}/whl/nightly/cpu/torch/" in cell["reason"]


def drip(handler):
    handler.reply(200, **{"Content-Length": 10_000})
    while not handler.server.index.closing.wait(0.05):
        handler.wfile.write(b" ")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (status(500), "HTTP 500"),
        (status(429, Retry_After=0), "HTTP 429"),
        (status(401), "credentials"),
        (stall, "stalled"),
        (drip, "too slowly"),
        (cut, "connection was cut"),
    ],
)
def test_an_outage_names_the_cell_the_url_and_the_cause(project, index, fault, cause):
    project.serve_releases()
    index.faults["/whl/cpu/torch/"] = fault
    timeout = 0.5 if fault in (stall, drip) else 60
    project.matrix(indexes={"pytorch": f"{index.url}/whl", "pypi": f"{index.url}/simple", "timeout": timeout})
    done = project.pinbump("plan")
    (line,) = (line for line in done.stdout.splitlines() if line.startswith(f"  - {CANDIDATE}"))
    assert done.status == 3
    assert f"outage at {index.url}/whl/cpu/torch/" in line
    assert cause in line


def test_retry_after_is_waited_for(project, index, monkeypatch):
    waits = []
    monkeypatch.setattr("urllib3.util.retry.time", type("Clock", (), {"sleep": waits.append}))
    project.serve_releases()
    index.faults["/torch/"] = status(429, times=1, Retry_After=7)
    project.matrix()
    assert chosen(project.plan()) == ["2.12.0+cpu"]
    assert waits == [7]


def test_an_outage_never_leads_latest_to_an_older_version(project, index):
    index.add("nightly", torch(f"{night(0)}+cpu"), torch(f"{night(1)}+cpu"))
    index.faults[f"{night(0)}.*metadata"] = status(500)
    project.matrix(candidates=LATEST)
    assert [cell["outage"] for cell in candidates(project.plan())] == [True]


@pytest.mark.parametrize("served", ["metadata files", "ranges", "whole wheels"])
def test_a_nightly_companion_is_matched_by_its_metadata_and_not_its_date(project, index, served):
    index.ranges = served == "ranges"
    wheels = [torch(f"{night(ago)}+cpu") for ago in range(3)]
    wheels += [
        wheel("torchvision", f"{night(n, '0.28.0')}+cpu", [f"torch=={night(n + 1)}"]) for n in range(3)
    ]
    index.add("nightly", *wheels, metadata=served == "metadata files")
    project.matrix(candidates=LATEST, companions="torchvision")
    plan = project.plan()
    assert chosen(plan) == [f"{night(1)}+cpu"]
    assert chosen(plan, "torchvision") == [f"{night(0, '0.28.0')}+cpu"]
    assert f"needs torch=={night(1)}" in plan["passed_over"][0]["lacks"][0]


@pytest.mark.parametrize(
    ("version", "vision", "audio"),
    [
        ("2.9.0", "0.24.0", "2.9.0"),
        ("2.14.0", "0.29.1", "2.11.0"),
        ("2.16.0", "0.29.1", "2.11.0"),
        ("2.12.0", None, None),
    ],
)
def test_no_arithmetic_gives_a_companions_version(project, index, version, vision, audio):
    pins = {"0.2.0": "torch", "0.24.0": "torch==2.9.0", "0.29.0": "torch==2.14.0", "0.29.1": "torch>=2.14.0"}
    index.add(
        "release", torch(f"{version}+cpu"), *(wheel("torchvision", v, [pin]) for v, pin in pins.items())
    )
    index.add("release", wheel("torchaudio", "2.9.0", ["torch==2.9.0"]), wheel("torchaudio", "2.11.0"))
    project.matrix(candidates=version, companions=["torchvision", "torchaudio"])
    plan = project.plan()
    assert chosen(plan, "torchvision") == [vision]
    assert chosen(plan, "torchaudio") == [audio]


def test_a_companion_keeps_the_baselines_version_where_it_fits(project, index):
    project.serve_releases()
    index.add(
        "release", wheel("torchvision", "1.0", ["torch>=2.11"]), wheel("torchvision", "2.0", ["torch>=2.12"])
    )
    project.matrix(companions="torchvision")
    assert versions(project.plan())[CANDIDATE]["torchvision"] == "1.0"


def test_a_companion_may_have_its_own_channel_and_version(project, index):
    index.add("test", torch("2.12.0+cpu"))
    index.add("nightly", *(wheel("torchao", f"{night(ago, '0.18.0')}+cpu") for ago in range(2)))
    companion = {"name": "torchao", "channel": "nightly", "version": night(1, "0.18.0")}
    project.matrix(candidates={"channel": "test", "torch": "2.12.0", "companions": [companion]})
    (cell,) = candidates(project.plan())
    assert f"/whl/nightly/cpu/torchao-{night(1, '0.18.0')}" in cell["wheels"]["torchao"]["url"]


@pytest.mark.parametrize("name", ["triton", "pytorch-triton-rocm"])
def test_a_nightly_is_complete_only_with_its_triton(project, index, name):
    for ago, commit in enumerate(["bbb", "aaa"]):
        needs = [
            f"{name}==3.7.0+git{commit}; platform_system == 'Linux'",
            "absent==1+x; sys_platform == 'win32'",
        ]
        index.add("nightly", torch(f"{night(ago)}+cpu", needs))
    index.add("nightly", wheel(name, "3.7.0+gitaaa"))
    project.matrix(candidates=LATEST, os="linux")
    plan = project.plan()
    assert chosen(plan) == [f"{night(1)}+cpu"]
    assert chosen(plan, name) == ["3.7.0+gitaaa"]


def test_pypi_has_one_build_per_platform(project, index):
    index.add("pypi", torch("2.12.0", ["cuda-toolkit[cudart]==13.0.2; platform_system == 'Linux'"]))
    accelerators = ["cpu", "cu130", "cu126", "rocm7.2"]
    project.matrix(candidates={"channel": "pypi", "torch": "2.12.0"}, accelerators=accelerators, os="linux")
    assert chosen(project.plan()) == ["2.12.0", "2.12.0", None, None]


def test_a_json_page_is_read_too(project, index):
    files = [
        {"filename": f"torch-{v}-py3-none-any.whl", "url": f"torch-{v}-py3-none-any.whl", "hashes": {}} | more
        for v, more in {"1.0": {}, "2.0": {"yanked": "bad"}, "3.0": {"requires-python": ">=4"}}.items()
    ]
    body, kind = json.dumps({"files": files}).encode(), "application/vnd.pypi.simple.v1+json"
    index.faults["/simple/torch/"] = lambda handler: handler.reply(200, body, Content_Type=kind)
    project.matrix(candidates={"channel": "pypi", "torch": "latest"})
    assert chosen(project.plan()) == ["1.0"]


def test_credentials_reach_the_index_but_no_other_host_and_no_output(project, index):
    index.login = "me:s3cret/pass"
    with Index() as cdn:
        index.add("release", torch("2.11.0+cpu"), torch("2.12.0+cpu"), host=cdn)
        url = index.url.replace("://", "://me:s3cret%2Fpass@")
        project.matrix(indexes={"pytorch": f"{url}/whl", "pypi": f"{url}/simple"})
        done = project.pinbump("plan", "--json")
    assert done.status == 0
    assert "s3cret" not in done.stdout + done.stderr
    assert [headers.get("Authorization") for _, headers in cdn.requests] == [None, None]


def test_each_page_is_fetched_once(project, index):
    for accelerator in ("cpu", "cu130"):
        wheels = [
            make(f"{v}+{accelerator}")
            for v in ("2.11.0", "2.12.0")
            for make in (torch, lambda v: wheel("tv", v))
        ]
        index.add("release", *wheels, accelerator=accelerator)
    project.matrix(accelerators=["cpu", "cu130"], python=["3.11", "3.12", "3.13"], companions="tv")
    assert len(project.plan()["cells"]) == 12
    assert set(Counter(index.asked("")).values()) == {1}


def test_the_calendar_shows_which_day_lacks_what(project, index):
    index.add(
        "nightly", torch(f"{night(0)}+cpu", tag=LINUX), torch(f"{night(1)}+cpu"), torch(night(1), tag=MAC)
    )
    index.add("nightly", wheel("torchvision", night(1, "0.28.0")))
    project.matrix(candidates=LATEST, companions="torchvision", python="3.11", os=["linux", "macos"])
    header, *days = project.pinbump("plan", "--calendar").stdout.strip().splitlines()
    assert header.split() == ["Day", "cpu", "torch", "cpu", "torchvision"]
    assert [day.split()[2:] for day in days[:3]] == [["some", "-"], ["yes", "yes"], ["-", "-"]]
    assert days[0].startswith(str(today()))


def test_a_local_wheel_must_fit_the_cell(project):
    (project.root / (built := torch("2.13.0a0+gitabc", tag=LINUX)).filename).write_bytes(built.data)
    project.matrix(candidates={"wheel": "torch-*.whl"}, python="3.11", os=["linux", "macos"])
    assert chosen(project.plan()) == ["2.13.0a0+gitabc", None]
    project.matrix(candidates={"wheel": built.filename})
    assert candidates(project.plan())[0]["id"] == f"wheel-2.13.0a0-gitabc-cpu-{PY}"
