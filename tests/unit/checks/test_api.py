"""What the api check finds in a project's source, between two torches of a few lines."""

import importlib
import json
import sys
import textwrap

import pytest
from packaging.version import Version

from pinbump.checks.api import Usage, dotted
from pinbump.checks.changes import all_changes, changes_named, keywords_with_values
from pinbump.checks.lookups import Lookup
from pinbump.checks.scan import ScanSettings, scan_source
from pinbump.checks.sources import PROJECT, SourceFile, advisory_of
from pinbump.model.outcomes import Advisory
from pinbump.model.results import JobResult, Pair, State
from pinbump.triage.classify import classify
from support.project import REPOSITORY

sys.path.append(str(REPOSITORY / "ci/pinbump/incell"))
from pinbump_api import answer_all

TORCH = """
import functools, types, warnings
from torch import nn
__version__ = "2.12.0" if NEW else "2.11.0"
class Tensor:
    def sum(self) -> "Tensor": ...
    __pow__ = functools.wraps(pow)(lambda self, other: None)
def zeros(n) -> Tensor: ...
def flips(x, fast=NEW, size=None if NEW else 3): ...
ops = types.SimpleNamespace(aten=types.SimpleNamespace(transpose=types.SimpleNamespace(int=zeros)))
if NEW:
    def fresh(): ...
    def load(file, *, safe=True): ...
    def needy(x, y): ...
    def stub(x): raise RuntimeError("It was removed. Use torch.zeros. Or use torch._inner.stub.")
    def aging(): warnings.warn("use zeros", FutureWarning)
    def tuned(x, old=None):
        if old is not None:
            warnings.warn("old is deprecated", FutureWarning)
    def __getattr__(name):
        if name == "refused":
            raise RuntimeError("it was removed")
        if name == "fading":
            warnings.warn("fading is deprecated", DeprecationWarning)
            return 1
        raise AttributeError(name)
else:
    def gone(*args): ...
    def retired(): warnings.warn("torch.retired is deprecated; write torch.fresh", FutureWarning)
    def hidden(): ...
    Tensor.names = ()
    def load(file, mapping=None): ...
    def needy(x): ...
    def aging(): ...
    def tuned(x, old=None): ...
    def wanderer(): ...
    stub, refused, fading = len, 1, 1
    Tensor.align_to = zeros
    ops.aten.transpose.Dimname = zeros
"""
NN = """
from torch import NEW
class Module:
    if NEW:
        def __init__(self): ...
    else:
        def __init__(self, device=None): ...
        def share(self): ...
if not NEW:
    class Old: ...
"""
MODULES = {
    False: {"legacy.py": "x = 1", "extra.py": "x = 1"},
    True: {
        "utils.py": "def wanderer(): ...",
        "extra.py": "import absent_package",
        "_inner.py": "def hidden(): ...",
    },
}


@pytest.fixture
def findings(tmp_path):
    """The results that pass on the old torch and fail on the new."""

    def judge(usage, new):
        folder = tmp_path / str(new) / "torch"
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in {"__init__.py": f"NEW = {new}\n{TORCH}", "nn.py": NN, **MODULES[new]}.items():
            (folder / name).write_text(text)
        sys.path.insert(0, str(folder.parent))
        importlib.invalidate_caches()
        try:
            answers = dict(answer_all(usage.questions(), suggest=new))
        finally:
            sys.path.remove(str(folder.parent))
            for name in [name for name in sys.modules if name.partition(".")[0] == "torch"]:
                del sys.modules[name]
        lookups = {name: Lookup(**answer) for name, answer in answers.items()}
        tests = usage.judge(lookups, Version(versions[new]), is_baseline=not new)
        return JobResult("api", State.COMPLETED, tuple(tests))

    def find(source, others=(), between=("2.11", "2.12")):
        files, versions[:] = [], between
        for path, text in {"app.py": f"import torch\n{textwrap.dedent(source)}", **dict(others)}.items():
            wanted = ScanSettings(["torch"], keywords_with_values())
            scan = scan_source(text.encode(), wanted, is_notebook=path.endswith(".ipynb"))
            assert not scan.error
            files.append(SourceFile(path, PROJECT, advisory_of(path), scan))
        usage = Usage(files, ["torch"])
        pair = Pair(
            "new/api", "new", baseline=judge(usage, False), candidate=judge(usage, True), is_check=True
        )
        return [finding.test for finding in classify(pair)]

    versions = []
    return find


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("torch.gone()", "torch.gone does not exist"),
        ("from torch import gone as g", "torch.gone does not exist"),
        ("import torch.legacy", "torch.legacy does not exist"),
        ("from torch.legacy import x", "torch.legacy does not exist"),
        ("from torch import *\ngone()", "torch.gone does not exist"),
        ("import torch.nn as N\nclass A(N.Old): ...", "torch.nn.Old does not exist"),
        ("@torch.gone\ndef f(): ...", "torch.gone does not exist"),
        ("def f(x=torch.gone): ...", "torch.gone does not exist"),
        ("def f(x: torch.nn.Old): ...", "torch.nn.Old does not exist"),
        ("def f(): return aten.transpose.Dimname\naten = torch.ops.aten", "transpose.Dimname does not exist"),
        ("getattr(torch, 'gone')", "torch.gone does not exist"),
        ("import importlib\nimportlib.import_module('torch.legacy')", "torch.legacy does not exist"),
        ("f'{torch.gone}'", "torch.gone does not exist"),
        ("torch.refused", "torch.refused raises RuntimeError: it was removed"),
        ("torch.wanderer()", "torch.wanderer does not exist; this torch has torch.utils.wanderer"),
        ("torch.load(f, mapping=1)", "unexpected keyword argument 'mapping'"),
        ("torch.load(f, 1)", "too many positional arguments"),
        ("torch.needy(1)", "missing a required argument: 'y'"),
        ("torch.stub(1)", "does nothing but raise"),
        ("class A(torch.nn.Module):\n def __init__(s): super().__init__(device=1)", "argument 'device'"),
        ("functools.partial(torch.load, mapping=1)", "unexpected keyword argument 'mapping'"),
        ("class A:\n field: torch.nn.Old", "torch.nn.Old does not exist"),
        ("import os, \\\n torch as t\nt.gone", "torch.gone"),
        ("def f(t: torch.Tensor): t.names", "torch.Tensor.names does not exist"),
        ("def f(t: 'torch.Tensor'): t.align_to()", "torch.Tensor.align_to does not exist"),
        ("def f(t: Optional[torch.Tensor]): t.sum().names", "torch.Tensor.names does not exist"),
        ("t = torch.zeros(1)\nt.names", "torch.Tensor.names does not exist"),
        ("def f(t):\n if isinstance(t, torch.Tensor): t.names", "torch.Tensor.names does not exist"),
        ("class A(torch.nn.Module):\n def f(self): self.share()", "torch.nn.Module.share does not exist"),
        ("class A:\n def f(s): s.t = torch.zeros(1)\n def g(s): s.t.names", "torch.Tensor.names does not"),
        ("class A(torch.nn.Module): ...\nA(device=1)", "argument 'device'"),
        # These only look like guards.
        ("try: torch.gone()\nexcept ValueError: pass", "torch.gone"),
        ("try: from torch import gone\nexcept ImportError: raise", "torch.gone"),
        ("try: pass\nexcept Exception: pass\ntorch.gone()", "torch.gone"),
        ("try:\n def f(): torch.gone()\nexcept Exception: pass", "torch.gone"),
        ("if hasattr(torch, 'zeros'): torch.gone()", "torch.gone"),
        ("if sys.version_info > (3, 9): torch.gone()", "torch.gone"),
        ("if TYPE_CHECKING: pass\nelse: torch.gone()", "torch.gone"),
        ("from settings import VERBOSE\nif VERBOSE: torch.gone()", "torch.gone"),
    ],
)
def test_a_use_that_breaks_blocks(findings, source, cause):
    [finding] = findings(source)
    assert finding.advisory is None
    assert cause in finding.failures[0].message


@pytest.mark.parametrize(
    "source",
    [
        "try: torch.gone()\nexcept AttributeError: pass",
        "try: from torch import gone\nexcept ImportError: gone = None\nif gone: gone()",
        "try: from torch import fresh as f\nexcept ImportError: from torch import gone as f\nf()",
        "try: torch.load(f, mapping=1)\nexcept TypeError: torch.load(f)",
        "with contextlib.suppress(AttributeError): torch.gone()",
        "if hasattr(torch, 'gone'): torch.gone()",
        "if callable(getattr(torch, 'gone', None)): torch.gone()",
        "if 'gone' in torch.__dict__: torch.gone()",
        "hasattr(torch, 'gone') and torch.gone()",
        "x = torch.fresh if hasattr(torch, 'fresh') else torch.gone",
        "def f():\n if not hasattr(torch, 'gone'): return\n torch.gone()",
        "HAS = hasattr(torch, 'gone')\ndef f():\n if HAS: torch.gone()",
        "g = getattr(torch, 'gone', None)\nif g is not None: g()",
        "if not hasattr(torch, 'gone'): torch.gone = print\ntorch.gone()",
        "from utils import TORCH_GE_2_12\nif not TORCH_GE_2_12: torch.gone()",
        "@unittest.skip('broken')\nclass A:\n def test(self): torch.gone()",
        "if typing.TYPE_CHECKING: from torch.nn import Old",
    ],
)
def test_a_guarded_use_does_not_block(findings, source):
    assert {finding.advisory for finding in findings(source)} <= {Advisory.GUARDED}


@pytest.mark.parametrize(
    "source",
    [
        "torch.never_was()",
        "torch.load(f, never_was=1)",
        "torch.fresh()",
        "torch.flips(1, fast=False), torch.flips(1, True), torch.flips(**given), torch.tuned(1)",
        "from torch import nn\ntry: pass\nexcept E as nn: nn.Old",
        "from torch import nn\nmatch x:\n case [nn]: nn.Old",
        "def f(x: torch.Tensor):\n x = other(x)\n x.names",
        "def f(x: torch.Tensor):\n if c: x = other(x)\n x.names",
        "def f(x):\n if c: x = torch.zeros(1)\n else: x.names",
        "def f(x: torch.Tensor):\n if isinstance(x, Frame): x.names",
        "def f(x: torch.Tensor):\n if hasattr(x, 'names'): x.names",
        "def f(m: torch.nn.Module):\n if torch.__version__ >= '2.12': m.registered, torch.ops.mine.op",
        "def f(x: torch.Tensor | Frame): x.names",
        "class A(torch.Tensor):\n def f(self): self.names = 1\n def g(self): self.names",
        "class A(torch.Tensor):\n def f(self): self.names\nclass B(A):\n names = 1",
        "import lib\nclass A(lib.Mixin, torch.Tensor):\n def f(self): self.names",
        "import numpy as np\nnp.linalg.align_to(1)",
        "torch.needy(*args)",
        "partial(torch.needy, 1)",
        "torch.gone = 1",
        "'torch.gone()'  # torch.gone",
        "def f(torch): torch.gone()",
        "from mine import torch\ntorch.gone()",
        "from .torch import gone",
        "[torch.gone for torch in things]",
        "class A:\n def align_to(self): ...\nx.align_to()",
    ],
)
def test_what_did_not_break_is_no_finding(findings, source):
    assert findings(source) == []


@pytest.mark.parametrize(
    "flag",
    [
        "OK = hasattr(torch, 'gone')",
        "OK = torch.__version__ < '2.12'",
        "try:\n from torch import gone\n OK = True\nexcept ImportError:\n OK = False",
    ],
)
@pytest.mark.parametrize(
    "use", ["from compat import OK as FINE\nif FINE:", "import compat\nif x and compat.OK:"]
)
def test_a_guard_may_come_from_another_file(findings, flag, use):
    found = findings(f"{use} torch.gone()", {"compat.py": f"import torch\n{flag}"})
    assert {finding.advisory for finding in found} <= {Advisory.GUARDED}


def test_asking_whether_torch_is_installed_guards_nothing(findings):
    compat = "try:\n import torch, torch.nn\n HAS = True\nexcept ImportError:\n HAS = False"
    [finding] = findings("from compat import HAS\nif HAS: torch.gone()", {"compat.py": compat})
    assert finding.advisory is None


def test_every_place_is_given_and_examples_stand_apart(findings):
    others = {
        "b.py": "\ufefffrom torch import gone\r\n\r\ngone()\r\n",
        "docs/x.py": "import torch; torch.gone",
    }
    own, example = findings("torch.gone(1)\nif hasattr(torch, 'gone'): torch.gone()", others)
    assert list(map(str, own.places)) == ["app.py:2", "b.py:1", "b.py:3"]
    assert example.advisory is Advisory.EXAMPLES
    assert list(map(str, example.places)) == ["docs/x.py:1"]


@pytest.mark.parametrize(
    ("source", "advisory", "cause"),
    [
        ("torch.aging()", Advisory.DEPRECATED, "torch.aging is deprecated: use zeros"),
        ("torch.fading", Advisory.DEPRECATED, "torch.fading is deprecated: fading is deprecated"),
        (
            "torch.tuned(1, old=2)",
            Advisory.DEPRECATED,
            "torch.tuned(_, old=_) is deprecated: old is deprecated",
        ),
        (
            "torch.flips(1)",
            Advisory.DIFFERS,
            "torch.flips has changed the default of fast from False to True",
        ),
        ("x.sum().align_to('N')", Advisory.LIKELY, "torch.Tensor.align_to does not exist"),
        ("import torch.extra", Advisory.LIKELY, "torch.extra needs absent_package, which is not installed"),
        ("if torch.__version__ > least: torch.gone()", Advisory.GUARDED, "torch.gone does not exist"),
    ],
)
def test_a_doubtful_use_is_listed(findings, source, advisory, cause):
    [finding] = findings(source)
    assert finding.advisory is advisory
    assert finding.failures[0].message == cause
    assert list(map(str, finding.places)) == ["app.py:2"]


@pytest.mark.parametrize("source", [b"def f(:", b"print 'torch'", b"\0", b"x = '\xff'", b"(" * 5000])
def test_a_file_that_cannot_be_parsed_says_why(source):
    assert scan_source(source, ScanSettings(["torch"])).error


IS_NEW = [
    "{torch.__version__ >= '2.12'}",
    "from packaging import version\n{version.parse(torch.__version__) >= version.parse('2.12')}",
    "from packaging.version import Version as V\n{V(torch.__version__).release[:2] > (2, 11)}",
    "V = tuple(map(int, torch.__version__.split('.')[:2]))\n{V >= (2, 12)}",
    "V = [int(n) for n in torch.__version__.split('+')[0].split('.')]\n{not V < [2, 12]}",
    "major, minor = torch.__version__.split('.')[:2]\n{int(major) * 100 + int(minor) >= 212}",
    "from importlib.metadata import version\n{version('torch').startswith('2.12')}",
    "if torch.__version__ < '2.12': NEW = False\nelse: NEW = True\n{NEW}",
    "try:\n from torch import fresh\n NEW = True\nexcept ImportError: NEW = False\n{NEW}",
    "import inspect\n{'safe' in inspect.signature(torch.load).parameters}",
    "from lib.compat import NEW\n{NEW}",
    "from lib import compat\n{compat.at_least(2, minor=12)}",
    "from lib import at_least\n{at_least(2, 12)}",
]
LIB = {
    "src/lib/__init__.py": "from .compat import *",
    "src/lib/compat.py": """
import torch, torch.nn as layers
from packaging.version import parse
def current(): return torch.__version__.split("+")[0]
def at_least(major, minor=0):
    version = parse(current())
    if version.major > major:
        return True
    return version >= parse(f"{major}.{minor}")
NEW = at_least(2, 12)
class Base(layers.Module): ...
""",
}


@pytest.mark.parametrize("test", IS_NEW)
def test_a_version_test_is_worked_out_for_each_torch(findings, test):
    start, condition = test[:-1].split("{")
    assert findings(f"{start}if {condition}: torch.fresh()\nelse: torch.gone()", LIB) == []
    found = findings(f"{start}if {condition}: torch.gone(), torch.never_was()", LIB)
    assert {(each.name, each.advisory) for each in found} == {("torch.gone", None), ("torch.never_was", None)}


@pytest.mark.parametrize(
    "source",
    [
        "from lib.compat import layers\nlayers.Old",
        "import lib\nlib.compat.torch.nn.Old",
        "from lib import layers as L\nL.Old",
        "from lib import Base\nclass A(Base):\n def f(self): self.share()",
        "from lib import Base\ndef f(model: Base): model.share()",
    ],
)
def test_a_name_is_followed_into_other_files(findings, source):
    [finding] = findings(source, LIB)
    assert finding.advisory is None
    assert [place.file for place in finding.places] == ["app.py"]


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("torch.stub(1)", "It was removed. Use torch.zeros."),
        ("torch.retired()", "torch.retired is deprecated; write torch.fresh"),
        ("torch.load(f, mapping=1)", "It now takes (file, safe)."),
        ("torch.wanderer", "See whether torch.utils.wanderer does the same."),
        ("torch.flips(1)", "Pass fast=False to keep the old default."),
        ("torch.zeros(1).names", "Address dimensions by position"),
        ("torch.hidden", "torch names no public replacement"),
    ],
)
def test_a_finding_says_what_to_write_and_names_nothing_private(findings, source, advice):
    [finding] = findings(source)
    assert finding.advice.startswith(advice)
    assert "._inner" not in finding.advice + finding.failures[0].message


def test_a_row_of_the_table_is_listed_only_for_a_bump_that_crosses_it(findings):
    source = "torch.load(f)\ntorch.load(f, **given)"
    [finding] = findings(source, between=("2.5.1", "2.7.0"))
    assert (finding.name, finding.advisory) == ("weights-only", Advisory.DIFFERS)
    assert list(map(str, finding.places)) == ["app.py:2"]
    assert findings(source, between=("2.6.0", "2.7.0")) == findings(source, between=("2.4.0", "2.5.1")) == []


@pytest.mark.parametrize("row", all_changes(), ids=lambda row: row.id)
def test_a_row_matches_its_own_proof_and_advises_nothing_private(row):
    scan = scan_source(f"import torch\n{row.proof}".encode(), ScanSettings(["torch"], keywords_with_values()))
    uses = scan.uses + [use for use, _ in scan.indirect]
    names = [(dotted(use.name).replace("zeros()", "Tensor"), use) for use in uses]
    assert any(row in changes_named(name) and row.fits_call(use.form, use.literals) for name, use in names)
    assert "._" not in row.advice


def test_a_notebook_is_read_past_its_magics(findings):
    cells = [
        ("markdown", ["torch.gone\n"]),
        ("code", ["%load_ext autoreload\n", "!pip install \\\n", " torch\n", "import torch as t"]),
        ("code", ["%%bash\n", "t.gone"]),
        ("code", ["files = !ls\n", "if files:\n", "    %time t.gone()\n", "t.zeros?"]),
    ]
    cells = [{"cell_type": kind, "metadata": {"source": "x"}, "source": lines} for kind, lines in cells]
    text = json.dumps({"cells": cells}, indent=1)
    [finding] = findings("", {"a.ipynb": "\ufeff" + text.replace("\n", "\r\n")})
    [place] = finding.places
    assert "%time t.gone()" in text.splitlines()[place.line - 1]


def test_a_file_in_newer_syntax_is_parsed_by_the_cells_python():
    script = str(REPOSITORY / "ci/pinbump/incell/pinbump_api_syntax.py")
    # This stands in for a Python that knows one more statement.
    newer = "import ast, runpy; parse = ast.parse; ast.parse = lambda source: parse(source[9:])"
    newer += f"; runpy.run_path({script!r}, run_name='__main__')"
    source = b"novel x y\nimport torch\ntorch.gone(b'', ...)"
    assert scan_source(source, ScanSettings(["torch"])).hides_torch
    scan = scan_source(source, ScanSettings(["torch"], parser=[sys.executable, "-c", newer]))
    assert [(use.name, use.line) for use in scan.uses] == [("torch:", 2), ("torch:gone", 3)]
