import ast

import pytest

from pinbump.util.process import Log
from pinbump.values.reach import lines_that_ran, places_in, reached_of

SOURCE = """\
import torch

class Net(torch.nn.Module):
    def __init__(self):
        self.act = torch.nn.ReLU()
        self.linear = torch.nn.Linear(2, 2)
        self.drop = torch.nn.Dropout()

    def forward(self, x):
        y = self.linear(x)
        if x.dim() != 2:
            raise torch.OutOfMemoryError
        with torch.no_grad():
            torch.manual_seed(0)
        if self.training:
            return torch.sin(y)
        return torch.cos(y)

def unused():
    return torch.ones(1)
"""


@pytest.mark.parametrize(
    ("seen", "ran", "did_not"),
    [
        (set(), {1, 3, 4, 19}, {5, 10, 20}),
        ({6}, {5, 6, 7}, {10}),
        ({10}, {10, 11, 13, 14, 15}, {5, 12, 16, 17}),
        ({16}, {10, 14, 16}, {12, 17}),
        ({17}, {10, 14, 17}, {12, 16}),
    ],
)
def test_the_lines_that_ran_follow_from_those_that_were_seen(seen, ran, did_not):
    found = set(lines_that_ran(ast.parse(SOURCE).body, seen))
    assert ran <= found
    assert not did_not & found


def test_a_file_that_was_never_imported_reaches_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("PINBUMP_CACHE_DIR", str(tmp_path / "cache"))
    project = tmp_path / "project"
    project.mkdir()
    for name in ("net.py", "other.py", "ignored.py"):
        (project / name).write_text(SOURCE)
    places = places_in(project, ("ignored.py",), Log(tmp_path / "log"))
    assert list(places) == ["net.py", "other.py"]
    assert reached_of(places, project, {"net.py": {6}}) == {"net.py": (1, 3, 5, 6, 7)}
