"""What differs between two versions of a file, and that each kind can be put back in both ways."""

import json
import os
import subprocess
import sys

import pytest

from pinbump.environment.built import IN_CELL
from pinbump.explain.changes import ParsedFile, changes_between
from pinbump.explain.suspects import WhatRan, graphs_diff
from pinbump.explain.torches import Torches

BMM = "def bmm(a, b):\n    check(a.dim() == 3)\n    return a @ b\n"


def changes(old, new):
    found = changes_between("torch/ops.py", ParsedFile(old, new), ParsedFile(new, old))
    return {each.name: each for each in found if each.is_real}


@pytest.mark.parametrize(
    "new",
    [
        f"\n\n# a comment\n{BMM}",
        BMM.replace("check(a.dim() == 3)", "check(\n# why\n  (a.dim()==3),\n)"),
        BMM.replace("(a, b):", '(a: T, b: T) -> T:\n    """Doc.\n\ndef x():\n    """'),
        f"__version__ = '2'\n{BMM}",
    ],
)
def test_comments_formatting_annotations_and_the_version_are_no_change(new):
    assert changes(BMM, new) == {}


def test_methods_of_one_name_are_told_apart():
    template = "class A:\n\n    def run(self):\n        {}\n\nclass B:\n\n    def run(self):\n        b()\n\n"
    assert list(changes(template.format("a()"), template.format("b()"))) == ["A.run"]


def test_a_diff_shows_the_change_and_not_the_docstring():
    new = BMM.replace("check(a.dim() == 3)", '"""New words."""\n    check(a.dim() == 4)')
    diff, line = changes(BMM, new)["bmm"].diff()
    assert [row for row in diff.splitlines() if row[0] in "+-"] == [
        "-     check(a.dim() == 3)",
        "+     check(a.dim() == 4)",
    ]
    assert line == 3


def test_only_the_first_graph_that_differs_is_shown():
    old, new = (
        WhatRan(graphs=["same", f"graph():\n  %x = {op}", op]) for op in ("aten.view", "aten.reshape")
    )
    assert graphs_diff(old.graphs, new.graphs) == "  graph():\n- %x = aten.view\n+ %x = aten.reshape"


# Each is the old file, the new file, and an expression that is 1 with the old and not with the new.
WRAPPER = "def wrap(f):\n    def inner(): return f() + {}\n    return inner\n@wrap\ndef f(): return 1"
PRIVATE = "class A:\n    __n = 1\n    @property\n    def n(self): return self.__n + {}"
STATIC = "class A:\n    @staticmethod\n    def f(x={}): return x"
PUT_BACK = {
    "a decorator's wrapper": (WRAPPER.format(0), WRAPPER.format(1), "ops.f()"),
    "a property with a private name": (PRIVATE.format(0), PRIVATE.format(1), "ops.A().n"),
    "a static method's default": (STATIC.format(1), STATIC.format(2), "ops.A.f()"),
    "a class's constant": ("class A: x = 0; n = 1", "class A: x = 0; n = 2", "ops.A.n"),
    "a constant that was imported": ("N = 1", "N = 2", "torch.N"),
    "a table's row": ("T = {}\nT['a'] = 1", "T = {}\nT['a'] = 2", "ops.T['a']"),
    "a function under an if": ("if 1:\n  def f(): return 1", "if 1:\n  def f(): return 2", "ops.f()"),
    "a removed method": ("class A:\n  x = 1\n  def f(s): return s.x", "class A:\n  x = 1", "ops.A().f()"),
    "a removed class": ("x = 1\nclass A:\n  n = x", "x = 1", "ops.A.n"),
    "a new override": (
        "class A(list): x = 1",
        "class A(list):\n  x = 1\n  def __len__(s): return 2",
        "len(ops.A([0]))",
    ),
    "a function that moved": ("def floor(x): return 1", "from math import floor", "ops.floor(2)"),
}


@pytest.mark.parametrize(("old", "new", "expression"), PUT_BACK.values(), ids=PUT_BACK)
@pytest.mark.parametrize("before", ["", "import torch"], ids=["compiled", "patched"])
def test_old_code_is_put_back_in_memory(tmp_path, old, new, expression, before):
    for side, text in (("old", old), ("new", new)):
        (tmp_path / side / "torch").mkdir(parents=True)
        (tmp_path / side / "torch" / "__init__.py").write_text("from torch.ops import *")
        (tmp_path / side / "torch" / "ops.py").write_text(text)
    found = Torches(tmp_path / "old", tmp_path / "new").changes_in("torch/ops.py")
    program = (
        f"import json, sys\nfrom pinbump_trials import restoring\n{before}\n"
        "assert not restoring.put_back(json.loads(sys.argv[1]))\n"
        f"import torch\nfrom torch import ops\nprint({expression})"
    )
    command = [sys.executable, "-SBc", program, json.dumps([each.orders([]) for each in found])]
    variables = os.environ | {"PYTHONPATH": str(IN_CELL)}
    assert subprocess.check_output(command, cwd=tmp_path / "new", env=variables, text=True) == "1\n"
    assert (tmp_path / "new" / "torch" / "ops.py").read_text() == new
