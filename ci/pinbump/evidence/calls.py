"""The calls into torch that give another result on the candidate, and how much of the project they cover."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from pinbump.evidence.kind import Conclusions, EvidenceKind
from pinbump.model.blocks import Block, Detail, Heading, Line, Paragraph, Plot, Quoted, Verbatim, bullets
from pinbump.model.results import Pair
from pinbump.model.triage import Difference, Triage
from pinbump.model.values import (
    EVIDENCE,
    UNFINISHED,
    NotCompared,
    Recorded,
    Replayed,
    TorchChange,
    as_json,
    records_of,
    replays_of,
)
from pinbump.util import storage
from pinbump.util.text import count

SCRIPTS = "differences"  # a folder of the run
BUILT_IN = "the calls of built-in suites are not recorded"
_OUTCOMES = {
    "equal": "equal",
    "rounding": "equal but for rounding",
    "different": "different",
    "not_unique": "with more than one right answer",
    "unsteady": "unsteady on one torch",
}
_NOT_JUDGED = {
    "raised": "raised on the candidate",
    "crashed": "crashed or hung the candidate",
    "not_replayed": "could not be made again on the baseline",
    "not_stored": "could not be stored",
    "out_of_time": "would have taken too long to compile or export",
}


class Calls(EvidenceKind):
    name = EVIDENCE
    heading = "What torch computes differently"

    def counted(self, number: int) -> str:
        return f"{count(number, 'change')} in what torch computes"

    def compare(self, pair: Pair) -> Iterator[Difference]:
        for replayed in replays_of(pair):
            for change in replayed.changes:
                what = change.operation
                if change.kind == "random":
                    what += " draws from another distribution" if change.blocks else " draws other numbers"
                # A command is one test, and has no node id.
                tests = change.tests or (
                    () if any(t.nodeid for t in pair.baseline.tests) else (pair.baseline.suite,)
                )
                data = as_json(replace(change, places=(), tests=()))
                yield Difference(
                    change.kind, what, tests=tests, blocks=change.blocks, places=change.places, data=data
                )

    def conclude(self, pairs: Sequence[Pair], differences: Sequence[Difference]) -> Conclusions:
        recordings = [each for pair in pairs for each in records_of(Recorded, pair.baseline)]
        replays = [each for pair in pairs for each in replays_of(pair)]
        reasons = {reason for pair in pairs for reason in _why_not_compared(pair)}
        if not (replays or reasons):
            return Conclusions()
        doubts = []
        if recordings and not any(each.called_torch for each in recordings) and not reasons:
            doubts.append("nothing that passed made a call into torch")
        if any(UNFINISHED in _why_not_compared(pair) for pair in pairs if pair.candidate.tests):
            doubts.append(UNFINISHED)
        outcomes: Counter[str] = Counter()
        for replayed in replays:
            outcomes.update(replayed.outcomes)
        notes = [
            f"Not compared: {count(outcomes[name], 'call')} that {words}. See the baseline's *.values.log"
            for name, words in _NOT_JUDGED.items()
            if outcomes[name]
        ]
        if any(each.over_budget for each in recordings):
            notes.append("A recording of calls came near its 400 MB of disk, so less was recorded after that")
        if any(each.ended_early for each in recordings):
            notes.append(
                "The recorder of calls slowed or disturbed a job on the baseline, so part of that job "
                "ran without it, and the calls there were not compared"
            )
        if replays or len(reasons) > 1:
            reasons.discard(BUILT_IN)
        json = {
            "values": {"calls": dict(outcomes), "not_compared": sorted(reasons)},
            "differences": [_as_published(each) for each in differences],
            "reach": _reach(replays) if replays else None,
        }
        return Conclusions(notes, doubts, json)

    def summary(self, triage: Triage) -> str:
        if not (values := triage.evidence.get("values")):
            return ""
        calls, reach, reasons = (
            values["calls"],
            triage.evidence.get("reach"),
            "; ".join(values["not_compared"]),
        )
        if not reach:
            return f"Values were not compared: {reasons}."
        judged = {words: calls[name] for name, words in _OUTCOMES.items() if calls.get(name)}
        text = "No call into torch was compared."
        if judged:
            parts = ", ".join(f"{number:,} {words}" for words, number in judged.items())
            text = f"Compared {count(sum(judged.values()), 'call')} on both torches: {parts}."
        if reach["places"]:
            places = "1 place that uses" if reach["places"] == 1 else f"{reach['places']:,} places that use"
            text += f" The run reached {reach['reached']:,} of the {places} torch."
        return text + (f" In some jobs, values were not compared: {reasons}." if reasons else "")

    def show_difference(self, difference: Difference, detail: Detail) -> Iterator[Block]:
        change = storage.from_plain(difference.data, TorchChange)
        if not change.script:
            yield Paragraph(
                ["Only the project's own data shows this, so there are no numbers and no script."]
            )
            return
        yield Paragraph(
            [
                f"{_subject(change)} ",
                Quoted(change.example or change.call),
                *(" was ", Quoted(change.old), ", and is now ", Quoted(change.new), "."),
            ]
        )
        if detail.traces:
            if change.chart:
                yield Plot(change.chart)
            yield Paragraph(["A script that needs only torch: ", Quoted(script_file(difference))])
            if detail.environments:
                yield Verbatim(change.script, "python", folded_as="The script")

    def show(self, triage: Triage, detail: Detail) -> Iterator[Block]:
        reach = triage.evidence.get("reach")
        if not reach or not reach["unreached"] or not detail.traces:
            return
        by_file = defaultdict(list)
        for place in reach["unreached"]:
            by_file[place["file"]].append(str(place["line"]))
        yield Heading(2, [f"Places that use torch and were not reached ({len(reach['unreached']):,})"])
        lines: list[Line] = []
        for file, numbers in sorted(by_file.items(), key=lambda each: -len(each[1])):
            more = f" and {len(numbers) - detail.items:,} more" if len(numbers) > detail.items else ""
            lines.append([Quoted(file), ": ", Quoted(", ".join(numbers[: detail.items])), more])
        yield bullets(lines, detail.causes if detail.environments else detail.items)


def script_file(difference: Difference) -> str:
    """From the run's folder."""
    name = re.sub(r"\W+", "-", f"{difference.name} {difference.change}", flags=re.ASCII)[:100]
    return f"{SCRIPTS}/{name}.py"


def with_scripts(triage: Triage) -> list[Difference]:
    return [each for each in triage.observations if each.evidence == EVIDENCE and each.data.get("script")]


def scripts(triage: Triage) -> dict[str, str]:
    return {script_file(each): each.data["script"] for each in with_scripts(triage)}


def _why_not_compared(pair: Pair) -> list[str]:
    if replays_of(pair):
        return []
    records = records_of(NotCompared, pair.candidate, pair.baseline)
    reasons = [each.reason for each in records if each.cell in ("", pair.cell)]
    if not reasons and records_of(Recorded, pair.baseline):
        return [UNFINISHED]
    return reasons


def _subject(change: TorchChange) -> str:
    if change.kind == "type":
        return "The type of"
    if change.kind == "gradient":
        return "The gradient of"
    if change.kind == "random" and change.blocks:
        return f"The {change.part.rpartition('.')[2].strip('()')} of"
    if change.part.startswith(("torch.rand(1)", "torch.zeros(1).random_()")):
        return "From one seed, the next random number after"
    if setting := re.search(r"[( ]out\.(?:defaults\[')?(\w+)", change.part):
        return f"The {setting[1].replace('_', ' ')} of"
    return "From one seed, the result of" if change.kind == "random" else "The result of"


def _as_published(difference: Difference) -> dict[str, Any]:
    places = [as_json(place) for place in difference.places]
    return {
        **{key: difference.data[key] for key in ("kind", "call", "example", "old", "new", "script")},
        "origin": places[0] if places else None,
        "places": places,
        "tests": list(difference.tests),
        "cells": list(difference.cells),
        "blocks": difference.blocks,
        "known": difference.known,
    }


def _reach(replays: Sequence[Replayed]) -> dict[str, Any]:
    places = {(file, line) for each in replays for file, lines in each.places.items() for line in lines}
    reached = {(file, line) for each in replays for file, lines in each.reached.items() for line in lines}
    unreached = [{"file": file, "line": line} for file, line in sorted(places - reached)]
    return {"places": len(places), "reached": len(places) - len(unreached), "unreached": unreached}
