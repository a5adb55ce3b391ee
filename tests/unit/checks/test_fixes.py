"""The edits of `check --fix`, given that the check has found every line."""

import json

import pytest

from support.fixes import fix

F = "def f(x): return x\n"
OWN_LIST = "def f(xs: Optional[List[int]]):\n  if xs is None:\n    xs = [1]\n    xs.pop()\n"
EDITED = [
    ("torch.cholesky(a, True)  # why", "torch.linalg.cholesky(a, upper=True)  # why"),
    (
        "torch.qr(torch.cholesky(a), some = False)",
        'torch.linalg.qr(torch.linalg.cholesky(a), mode = "complete")',
    ),
    (
        "torch.qr(\n  a,  # tall\n  s,\n)",
        'torch.linalg.qr(\n  a,  # tall\n  mode="reduced" if s else "complete",\n)',
    ),
    ("y = (a @ b).cholesky(upper=u)", "y = torch.linalg.cholesky((a @ b), upper=u)"),
    (
        "import torch as t\nt.qr(a), numpy.linalg.qr(a)",
        "import torch as t\nt.linalg.qr(a), numpy.linalg.qr(a)",
    ),
    ("from torch import qr, eye\nqr(eye(2))", "from torch import eye\ntorch.linalg.qr(eye(2))"),
    (f"# one\n@torch.jit.script  # two\n# three\n{F}", f"# one\n# two\n# three\n{F}"),
    (f"# why\nfrom torch.jit import script\n@cache\n@script\n{F}", f"# why\n@cache\n{F}"),
    (f"@torch.jit.script\n{OWN_LIST}", OWN_LIST),
    (f"{F}g = torch.jit.script(f)", f"{F}g = f"),
    ("@torch.jit.script  # why\nclass A: ...", "# why\nclass A: ..."),
    ("torch.optim.lr_scheduler.StepLR(o, 1, verbose=args.loud)", "torch.optim.lr_scheduler.StepLR(o, 1)"),
    ("torch.export.export(\n  m,\n  x,\n)", "torch.export.export(\n  m,\n  x, strict=True,\n)"),
]
LEFT = [
    f"@torch.jit.script\n{OWN_LIST}  xs.pop()",
    "torch.qr(*given), torch.qr(input=a)\ng = torch.qr",
    "def f(torch): torch.qr(a)",
    "from torch import qr\nif slow: qr = mine\nqr(a)",
    "a.cholesky(), frame.cholesky()",
    "torch.optim.lr_scheduler.StepLR(o, verbose=ask())",
    "torch.optim.lr_scheduler.StepLR(\n  o,  # ours\n  verbose=True,\n)",
    "torch.jit.script(model), torch.jit.save(model)",
    "@torch.jit.script\nclass A: ...\ntorch.jit.load(path)",
    f"class A:\n  @torch.jit.script\n  {F}",
    f"@torch.jit.script\n{F}print(f.graph)",
    f"@torch.jit.script\n{F}torch.jit.save(f, path)",
    f"{F}g = torch.jit.script(f)\ng.save(path)",
    f"{F}torch.jit.script(f).save(path)",
    "@torch.jit.script\ndef f(xs: List[int]): xs.append(1)",
    "@torch.jit.script\ndef f(n: float): return torch.full((2,), n)",
    "def g(): return torch.jit.is_scripting()\n@torch.jit.script\ndef f(): return g()",
]


@pytest.mark.parametrize(("before", "after"), EDITED)
def test_an_edit_keeps_the_layout_and_is_made_once(tmp_path, before, after):
    edited = fix(tmp_path, f"import torch\n{before}".encode())
    assert edited.decode() == f"import torch\n{after}"
    assert fix(tmp_path, edited) == edited


@pytest.mark.parametrize("source", LEFT)
def test_what_has_no_safe_edit_is_left(tmp_path, source):
    data = f"import torch\n{source}".encode()
    assert fix(tmp_path, data) == data


@pytest.mark.parametrize(
    "data",
    [
        "\ufeffimport torch\r\n\r\ntorch.qr('é')\r\nx = 1\n".encode(),
        "# coding: latin-1\nimport torch\nif x:\n\ttorch.qr('é')".encode("latin-1"),
    ],
)
def test_the_encoding_and_line_ends_are_kept(tmp_path, data):
    assert fix(tmp_path, data) == data.replace(b"torch.qr", b"torch.linalg.qr")


def test_torch_is_imported_where_an_edit_needs_it_and_a_shared_import_stays(tmp_path):
    source = b'"""Docs."""\r\nfrom torch import qr\r\nqr(a)\r\n'
    assert fix(tmp_path, source) == b'"""Docs."""\r\nimport torch\r\ntorch.linalg.qr(a)\r\n'
    (tmp_path / "other.py").write_text("from app import qr")
    assert b"import torch\r\nfrom torch import qr\r\n" in fix(tmp_path, source)


def test_a_notebook_changes_only_in_the_edited_lines(tmp_path):
    def notebook(*lines):
        sources = [["import torch"], ["%matplotlib inline\n", "# é\n", *lines, "%time torch.qr(a)"]]
        cells = [
            {"cell_type": "code", "outputs": [{"text": "torch.qr(a)"}], "source": each} for each in sources
        ]
        return json.dumps({"cells": cells}, indent=1, ensure_ascii=False).replace("\n", "\r\n").encode()

    before = notebook("@torch.jit.script\n", "def f(a): return torch.qr(a)\n")
    assert fix(tmp_path, before, "app.ipynb") == notebook("def f(a): return torch.linalg.qr(a)\n")
