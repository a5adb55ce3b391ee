"""What the api check finds in a project's source, between two torches of a few lines."""

import importlib
import sys
import textwrap

import pytest

from pinbump.checks.api import Usage
from pinbump.checks.lookups import Lookup
from pinbump.checks.scan import scan_source
from pinbump.checks.sources import PROJECT, SourceFile, advisory_of
from pinbump.model.outcomes import Advisory, Outcome
from support.project import REPOSITORY

sys.path.append(str(REPOSITORY / "ci/pinbump/incell"))
from pinbump_api import answer_all

TORCH = """
import types, warnings
from torch import nn
__version__ = "2.12.0" if NEW else "2.11.0"
def zeros(n): ...
class Tensor:
    def sum(self): ...
ops = types.SimpleNamespace(aten=types.SimpleNamespace(transpose=types.SimpleNamespace(int=zeros)))
if NEW:
    def fresh(): ...
    def load(file, *, safe=True): ...
    def needy(x, y): ...
    def stub(x): raise RuntimeError("it was removed")
    def aging(): warnings.warn("use zeros", FutureWarning)
    def __getattr__(name):
        if name == "refused":
            raise RuntimeError("it was removed")
        if name == "fading":
            warnings.warn("fading is deprecated", DeprecationWarning)
            return 1
        raise AttributeError(name)
else:
    def gone(*args): ...
    def load(file, mapping=None): ...
    def needy(x): ...
    def aging(): ...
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
if not NEW:
    class Old: ...
"""
MODULES = {
    False: {"legacy.py": "x = 1", "extra.py": "x = 1"},
    True: {"utils.py": "def wanderer(): ...", "extra.py": "import absent_package"},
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
        return usage.judge({name: Lookup(**answer) for name, answer in answers.items()})

    def find(source, others=()):
        files = []
        for path, text in {"app.py": f"import torch\n{textwrap.dedent(source)}", **dict(others)}.items():
            scan = scan_source(text.encode(), ["torch"])
            assert not scan.error
            files.append(SourceFile(path, PROJECT, advisory_of(path), scan))
        usage = Usage(files)
        passed = {test.key for test in judge(usage, False) if test.passed}
        return [test for test in judge(usage, True) if test.outcome is Outcome.FAILED and test.key in passed]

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
        "if torch.__version__ < '2.12': torch.gone()",
        "V = tuple(map(int, torch.__version__.split('.')[:2]))\nif V >= (2, 12): pass\nelse: torch.gone()",
        "major, minor = torch.__version__.split('.')[:2]\nif int(minor) < 12: torch.gone()",
        "if version('torch') < '2.12': torch.gone()",
        "from utils import TORCH_GE_2_12\nif not TORCH_GE_2_12: torch.gone()",
        "@pytest.mark.skipif(torch.__version__ >= '2.12')\ndef test(): torch.gone()",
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
        ("x.sum().align_to('N')", Advisory.LIKELY, "torch.Tensor.align_to does not exist"),
        ("import torch.extra", Advisory.LIKELY, "torch.extra needs absent_package, which is not installed"),
        ("if torch.__version__ > '2': torch.gone()", Advisory.GUARDED, "torch.gone does not exist"),
    ],
)
def test_a_doubtful_use_is_listed(findings, source, advisory, cause):
    [finding] = findings(source)
    assert finding.advisory is advisory
    assert finding.failures[0].message == cause
    assert list(map(str, finding.places)) == ["app.py:2"]


@pytest.mark.parametrize("source", [b"def f(:", b"print 'torch'", b"\0", b"x = '\xff'", b"(" * 5000])
def test_a_file_that_cannot_be_parsed_says_why(source):
    assert scan_source(source, ["torch"]).error
