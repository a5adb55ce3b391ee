"""Suspects, origins and leads, on two torches of a few lines."""

import json
import textwrap

import pytest

from pinbump.explain.explainer import Explainer
from pinbump.explain.torches import Torches
from pinbump.model.explanation import Comparison, Novelty, TorchBuild
from pinbump.model.outcomes import Failure

SIDES = Comparison(TorchBuild("2.11.0+cpu", "release"), TorchBuild("2.12.0", "nightly", "7661cd9"))
BMM = """
    def bmm(a, b):
        check(a.dim() == 3)
        return a @ b
"""
BMM_AT_RETURN = BMM.replace("a @ b", "a @ b  # 1")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text), "utf-8")


@pytest.fixture
def explain(tmp_path):
    def explain(old, new, text="", error="RuntimeError: no"):
        """The new torch's lines that end in `# 1`, `# 2` … are the traceback, from the outside in."""
        old, new = ({"torch/ops.py": side} if isinstance(side, str) else side for side in (old, new))
        write(tmp_path / "old", old)
        write(tmp_path / "new", new)
        frames = {}
        for name, source in new.items():
            for row, line in enumerate(source.split("\n"), 1):
                if line[-3:-1] == "# ":
                    frames[line[-1]] = f"site-packages/{name}:{row}: in f\n    {line.strip()}\n"
        text += "".join(frames[depth] for depth in sorted(frames)) + f"E   {error}"
        explainer = Explainer(Torches(tmp_path / "old", tmp_path / "new"), [tmp_path / "project"], SIDES)
        return explainer.explain(Failure(error, text))

    return explain


def test_a_new_check_that_raised_is_an_unproven_suspect_and_is_shown_with_its_diff_and_links(explain):
    found = explain(
        BMM, BMM.replace("return", "check(\n            a.dtype == b.dtype,  # 1\n        )\n        return")
    )
    (suspect,) = found.suspects
    assert suspect.change is Novelty.NEW_STATEMENT
    assert suspect.file == "torch/ops.py"
    assert suspect.function == "bmm"
    assert not suspect.proven
    assert "+     check(\n+         a.dtype == b.dtype,  # 1\n+     )\n      return a @ b" in suspect.diff
    assert suspect.link == "https://github.com/pytorch/pytorch/blob/7661cd9/torch/ops.py#L5"
    assert found.comparison.link == "https://github.com/pytorch/pytorch/compare/v2.11.0...7661cd9"


@pytest.mark.parametrize(
    "new",
    [
        BMM_AT_RETURN.replace("a @ b", "b @ a"),
        BMM.replace("== 3)", "== 3)  # 1").replace("a @ b", "b @ a"),
        BMM.replace("return a @ b", "check(helper(a))  # 1") + "    def helper(a):\n        return a.x  # 2",
    ],
    ids=["a new statement that is no check", "an old check", "a new check that did not itself raise"],
)
def test_a_function_that_merely_changed_is_no_suspect(explain, new):
    assert explain(BMM, new).suspects == ()


@pytest.mark.parametrize(
    ("old", "new", "text"),
    [
        ({}, BMM_AT_RETURN, ""),
        (BMM, "def bmm():\n    raise syntax from the future  # 1", ""),
        (BMM, BMM, "site-packages/torch/gone.py:1: in f\n"),
        (BMM, BMM, "site-packages/torch/ops.py:900: in f\n"),
        (BMM, BMM, "site-packages/torch/../../old/torch/ops.py:2: in f\n"),
    ],
    ids=["no baseline", "syntax", "no file", "no line", "outside"],
)
def test_what_cannot_be_read_is_not_blamed(explain, old, new, text):
    assert explain(old, new, text).suspects == ()


@pytest.mark.parametrize(
    ("old", "error", "announced"),
    [
        ("@deprecated('use new')\ndef gone(): pass", "module 'torch.ops' has no attribute 'gone'", True),
        ("def gone(): pass", "module 'torch.ops' has no attribute 'gone'", False),
        ("", "This function was deprecated since version 1.9 and is now removed", True),
    ],
)
def test_a_removal_that_torch_announced_gets_no_bug_report(explain, old, error, announced):
    assert explain(old, "", error=f"AttributeError: {error}").offers_bug_report is not announced


def installed(name, file, **files):
    info = f"{name}-1.0.dist-info"
    files |= {"METADATA": f"Name: {name}\nVersion: 1.0\n", "RECORD": f"{file},,\n"}
    return {f"{info}/{each}": text for each, text in files.items()} | {"torch/ops.py": BMM_AT_RETURN}


@pytest.mark.parametrize("printed", ["src/net.py", "{root}/src/net.py", "../project/src/net.py", "net.py"])
def test_the_origin_is_the_projects_frame_and_not_a_dependencys(explain, tmp_path, printed):
    write(tmp_path / "project", {"src/net.py": "\nlower()", "test_net.py": ""})
    text = f"""\
test_net.py:1: in test_net
    run()
{printed.format(root=tmp_path / "project")}:2: in run
    lower()
/usr/lib/python3.11/functools.py:9: in wrapper
    call()
site-packages/lowering/passes.py:7: in lower
    torch.bmm()
"""
    found = explain(BMM, installed("py-lowering", "lowering/passes.py"), text)
    assert found.origin.file == "src/net.py"
    assert found.origin.line == 2
    assert found.origin.source == "lower()"
    assert [caller.package for caller in found.callers] == ["py-lowering", "", ""]


def test_a_project_that_was_installed_as_a_wheel_is_still_the_project(explain, tmp_path):
    write(tmp_path / "project", {"src/net/a.py": ""})
    url = json.dumps({"url": (tmp_path / "project").as_uri(), "dir_info": {}})
    site = installed("net", "net/a.py", **{"direct_url.json": url})
    found = explain(BMM, site, "site-packages/net/a.py:3: in run\n    bmm()\n")
    assert found.origin.file == "src/net/a.py"
    assert found.origin.package == ""


def test_without_a_frame_of_the_project_the_origin_is_a_dependencys(explain):
    text = "pinbump/suites/tosa/test_a.py:1: in test\n    a()\nsite-packages/et/a.py:3: in a\n    bmm()\n"
    found = explain(BMM, installed("et", "et/a.py"), text)
    assert found.origin.package == "et"
    assert found.callers == (found.origin,)


@pytest.mark.parametrize(
    ("error", "lead"),
    [
        ("AttributeError: module 'torch.ops' has no attribute 'gone'", "torch.ops.gone, which"),
        ("ImportError: cannot import name 'gone' from 'torch.ops' (ops.py)", "torch.ops.gone, which"),
        ("ModuleNotFoundError: No module named 'torch.old'", "torch.old, which"),
        ("AttributeError: 'Env' object has no attribute 'hint'", "Env.hint, which"),
        ("TypeError: kept() got an unexpected keyword argument 'b'", "kept(a, b=1) → kept(a) in"),
        ("AttributeError: module 'torch.ops' has no attribute 'never'", None),
        ("TypeError: Env.size() takes 1 positional argument but 2 were given", None),
    ],
)
def test_a_name_that_torch_lost_is_a_lead_and_no_suspect(explain, error, lead):
    env = "class Env:\n    def size(self): pass\n"
    old = f"def gone(): pass\ndef kept(a, b=1): pass\n{env}    def hint(self): pass"
    found = explain({"torch/ops.py": old, "torch/old.py": ""}, f"def kept(a): pass\n{env}", error=error)
    assert found.suspects == ()
    assert [each.change.startswith(lead) for each in found.leads] == ([True] if lead else [])
