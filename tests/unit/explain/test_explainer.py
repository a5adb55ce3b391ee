"""Suspects, origins and leads, on two torches of a few lines."""

import json
import textwrap

import pytest

from pinbump.explain.explainer import Explainer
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
        explainer = Explainer(tmp_path / "old", tmp_path / "new", [tmp_path / "project"], SIDES)
        return explainer.explain(Failure(error, text))

    return explain


def changes(found):
    return {suspect.function: suspect.change for suspect in found.suspects}


def test_a_new_statement_is_shown_with_its_diff_and_links(explain):
    found = explain(
        BMM, BMM.replace("return", "check(\n            a.dtype == b.dtype,  # 1\n        )\n        return")
    )
    (suspect,) = found.suspects
    assert suspect.change is Novelty.NEW_STATEMENT
    assert suspect.file == "torch/ops.py"
    assert suspect.function == "bmm"
    assert (
        suspect.diff == "  check(a.dim() == 3)\n+ check(\n+     a.dtype == b.dtype,  # 1\n+ )\n  return a @ b"
    )
    assert suspect.link == "https://github.com/pytorch/pytorch/blob/7661cd9/torch/ops.py#L5"
    assert found.comparison.link == "https://github.com/pytorch/pytorch/compare/v2.11.0...7661cd9"


def test_new_statements_rank_first_and_then_the_deeper(explain):
    template = """
        def outer():
            {}
            middle()  # 1
        def middle():
            upper({})  # 2
        def upper():
            lower({})  # 3
        def lower():
            {}
            raise Error  # 4
    """
    found = explain(template.format("a()", "", "", "b()"), template.format("c()", "1", "2", "d()"))
    assert list(changes(found)) == ["upper", "middle", "lower", "outer"]
    assert changes(found)["lower"] is Novelty.CHANGED_FUNCTION
    assert "- b()\n+ d()" in found.suspects[2].diff.replace("    ", "")


@pytest.mark.parametrize(
    "new",
    [
        {"torch/ops.py": "\n    import os\n    def other(): pass\n" + BMM_AT_RETURN},
        {
            "torch/ops.py": BMM_AT_RETURN.replace(
                "check(a.dim() == 3)", "check(\n# why\n  (a.dim()==3),\n)".replace("\n", "\n     ")
            )
        },
        {
            "torch/ops.py": BMM_AT_RETURN.replace(
                "(a, b):", '(a: T, b: T) -> T:\n        """Doc.\n\n    def x():\n    """'
            )
        },
        {"torch/ops.py": "", "torch/linalg/products.py": BMM_AT_RETURN},
        {"torch/ops.py": BMM_AT_RETURN.replace("bmm", "_bmm")},
        {"torch/ops.py": "    class Ops:" + textwrap.indent(BMM_AT_RETURN, "    ")},
    ],
    ids=["lower down", "formatting", "annotations", "another file", "renamed", "into a class"],
)
def test_moves_comments_and_formatting_are_no_change(explain, new):
    found = explain(BMM, new)
    assert found.suspects == ()
    assert found.comparison.frames == 1
    assert found.comparison.uncompared == 0


def test_a_function_that_moved_and_changed_is_compared_with_what_it_was(explain):
    found = explain(BMM, {"torch/ops.py": "", "torch/new.py": BMM_AT_RETURN.replace("3", "4")})
    assert changes(found) == {"bmm": Novelty.CHANGED_FUNCTION}


def test_a_statement_that_moved_into_a_helper_is_not_new(explain):
    new = (
        BMM.replace("check(a.dim() == 3)", "helper(a)  # 1")
        + "    def helper(a):\n        check(a.dim() == 3)  # 2"
    )
    assert changes(explain(BMM, new))["helper"] is Novelty.CHANGED_FUNCTION


def test_a_namesake_is_not_an_earlier_version(explain):
    other = "def bmm(x):\n    one()\n    two()"
    found = explain({"torch/meta.py": other}, {"torch/meta.py": "", "torch/ops.py": BMM_AT_RETURN})
    assert changes(found) == {"bmm": Novelty.NEW_FUNCTION}


def test_methods_of_one_name_are_told_apart(explain):
    template = "class A:\n    def run(self):\n        {}\nclass B:\n    def run(self):\n        {}  # 1"
    assert changes(explain(template.format("a()", "b()"), template.format("c()", "b()"))) == {}


def test_a_statement_that_left_its_block_is_a_change(explain):
    old = "def f():\n    if x:\n        a()\n        b()"
    (suspect,) = explain(old, old.replace("        b()", "    b()  # 1")).suspects
    assert suspect.change is Novelty.CHANGED_FUNCTION
    assert "-     b()\n+ b()" in suspect.diff


@pytest.mark.parametrize(
    ("line", "suspects"), [("import a  # 1\nimport b", 0), ("import a\nimport b  # 1", 1)]
)
def test_at_a_modules_top_level_only_the_statement_counts(explain, line, suspects):
    assert len(explain("import a", line).suspects) == suspects


def test_a_long_change_is_cut_around_the_statement(explain):
    body = [f"    step({number})" for number in range(200)]
    body[120] += "  # 1"
    (suspect,) = explain("def f():\n    pass", "\n".join(["def f():", *body])).suspects
    assert "+ step(120)" in suspect.diff
    assert len(suspect.diff.splitlines()) <= 16


@pytest.mark.parametrize(
    ("old", "new", "text"),
    [
        ({}, BMM_AT_RETURN, ""),
        (BMM, "def bmm():\n    syntax from the future  # 1", ""),
        (BMM, BMM, "site-packages/torch/gone.py:1: in f\n"),
        (BMM, BMM, "site-packages/torch/ops.py:900: in f\n"),
        (BMM, BMM, "site-packages/torch/../../old/torch/ops.py:2: in f\n"),
    ],
    ids=["no baseline", "syntax", "no file", "no line", "outside"],
)
def test_what_cannot_be_read_is_counted_and_not_blamed(explain, old, new, text):
    found = explain(old, new, text)
    assert found.suspects == ()
    assert found.comparison.uncompared == 1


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
