"""A kind of evidence needs only its row in the table to reach the verdict and every report."""

import json
from dataclasses import replace
from datetime import date

import pytest

from pinbump.evidence import KINDS
from pinbump.evidence.kind import Conclusions, EvidenceKind
from pinbump.github.annotations import annotations_of
from pinbump.model.blocks import Heading, Paragraph, Quoted, Verbatim
from pinbump.model.outcomes import Place
from pinbump.model.results import CellResult, JobResult, State, joined_evidence
from pinbump.model.settings import Known, Policy
from pinbump.model.triage import Difference, Triage, Verdict
from pinbump.report.html import render_html
from pinbump.report.markdown import render_markdown
from pinbump.util import storage
from support.project import REPOSITORY
from support.results import matrix_triage, passing


class Sizes(EvidenceKind):
    name = "sizes"
    heading = "Sizes that differ"
    counted_as = "of another size"
    grew, doubts = True, ()

    def compare(self, pair):
        if self.grew:
            places, data = (Place("net.py", 7),), {"script": "print('<b>')"}
            yield Difference("size", "1 → 2", tests=("a.py::t",), blocks=True, places=places, data=data)

    def conclude(self, pairs, differences):
        return Conclusions(["Sizes were rounded"], self.doubts, {"sizes": {"jobs": len(pairs)}})

    def show_difference(self, difference, detail):
        yield Verbatim(difference.data["script"], "python")

    def show(self, triage, detail):
        yield Heading(2, ["Measured"])
        yield Paragraph([f"Jobs: {triage.evidence['sizes']['jobs']}, in ", Quoted("<i>")])


@pytest.fixture
def sizes(monkeypatch):
    monkeypatch.setitem(KINDS, "sizes", Sizes())
    return KINDS["sizes"]


def triage_with(*known):
    return matrix_triage(([passing("t")], [passing("t")]), Policy(known=known))


def test_a_kind_reaches_the_verdict_and_every_report(sizes, tmp_path):
    triage = triage_with()
    assert triage.sentence.startswith("Regression: 1 of another size")
    markdown, html = render_markdown(triage), render_html(triage)
    for text in ("Sizes that differ", "1 → 2", "net.py:7", "Measured", "Jobs: 1", "Sizes were rounded"):
        assert text in markdown
        assert text in html
    assert "print(&#39;&lt;b&gt;&#39;)" in html
    assert "<code>&lt;i&gt;</code>" in html
    assert ("net.py", 7) in [(each.file, each.line) for each in annotations_of(triage, tmp_path)]
    storage.write_text(tmp_path / "triage.json", storage.to_json(triage))
    assert json.loads((tmp_path / "triage.json").read_bytes())["sizes"] == {"jobs": 1}
    assert storage.read_json(tmp_path / "triage.json", Triage) == triage


def test_a_doubt_makes_the_run_inconclusive(sizes):
    sizes.grew = False
    assert triage_with().verdict is Verdict.PASS
    sizes.doubts = ("nothing was measured",)
    assert triage_with().sentence.startswith("Inconclusive: nothing was measured")


@pytest.mark.parametrize(
    ("scope", "verdict"),
    [
        ({"cause": "size: 1"}, Verdict.PASS),
        ({"cause": "size", "test": "t"}, Verdict.PASS),
        ({"cause": "size", "test": "other"}, Verdict.REGRESSION),
        ({"test": "t"}, Verdict.REGRESSION),
        ({"cell": "*"}, Verdict.REGRESSION),
    ],
)
def test_only_a_known_entry_with_its_cause_accepts_a_difference(sizes, scope, verdict):
    assert triage_with(Known(link="https://example.com/1", expires=date.max, **scope)).verdict is verdict


def test_the_parts_of_a_job_keep_each_record_once():
    job = JobResult("unit", State.COMPLETED, evidence={"sizes": ({"a": 1}, {"b": 2})})
    other = replace(job, evidence={"sizes": ({"b": 2}, {"c": 3}), "more": ("x",)})
    assert joined_evidence([job, other]) == {"sizes": ({"a": 1}, {"b": 2}, {"c": 3}), "more": ("x",)}


def test_deprecations_that_format_2_stored_are_kept(tmp_path):
    stored = json.loads(min(REPOSITORY.glob("tests/data/format-2/run/cells/*/result.json")).read_bytes())
    stored["jobs"][0]["deprecations"] = ["FutureWarning: soon"]
    (tmp_path / "result.json").write_text(json.dumps(stored))
    result = storage.read_json(tmp_path / "result.json", CellResult)
    assert result.jobs[0].evidence == {"warnings": ({"text": "FutureWarning: soon", "is_deprecation": True},)}
