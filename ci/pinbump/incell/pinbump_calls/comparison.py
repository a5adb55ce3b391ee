"""Goes through a recording, and describes each difference once."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from pinbump_calls import calls, names, replay, script, shrink
from pinbump_calls.calls import Call
from pinbump_calls.judge import RANDOM, TYPE, FailedOnBaseline, Judgement, judge
from pinbump_calls.replay import Died, Failed, OtherTorch

_SECONDS_FOR_PROGRAMS = 120  # compiling is slow, so no further program is begun after these
_MOST_PLOTTED = 32


def _lines(file: Path) -> Iterator[dict[str, Any]]:
    with file.open("rb") as lines:
        for line in lines:
            with contextlib.suppress(ValueError):  # a process was killed as it wrote
                yield json.loads(line)


def _recorded(folders: list[str]) -> Iterator[tuple[Path, dict[str, Any]]]:
    for folder in folders:
        for file in sorted(Path(folder).glob("*.jsonl")):
            yield from ((file.with_suffix(".bin"), line) for line in _lines(file) if "call" in line)


def _read(file: Path, line: dict[str, Any]) -> Call:
    blobs = []
    for each, offset in zip(line["call"]["inputs"], line["offsets"]):
        with file.open("rb") as data:
            data.seek(offset)
            blobs.append(data.read(each["values"]["bytes"]))
    return calls.unpack(line["call"], blobs)


def compare_all(orders: dict[str, Any], process: Any, start: Any) -> None:
    replay.prepare()
    other, journal = OtherTorch(process, start), Path(orders["journal"])
    journal.touch()
    begun = {line["begun"] for line in _lines(journal) if "begun" in line}
    comparer = _Comparer(other)
    with journal.open("a", buffering=1, encoding="utf-8") as out:
        for file, line in _recorded(orders["recordings"]):
            if line["digest"] not in begun:
                begun.add(line["digest"])
                print(json.dumps({"begun": line["digest"]}), file=out)
                print(json.dumps({"digest": line["digest"], **comparer.outcome(file, line)}), file=out)
        print(json.dumps({"finished": True}), file=out)
    other.close()


class _Comparer:
    def __init__(self, other: OtherTorch) -> None:
        self._other = other
        self._described: set[str] = set()
        self._streams: set[Any] = set()
        self._compiling = 0.0

    def outcome(self, file: Path, line: dict[str, Any]) -> dict[str, Any]:
        try:
            call = _read(file, line)
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            return {"outcome": "not_replayed", "why": repr(error)}
        if call.is_program and self._compiling > _SECONDS_FOR_PROGRAMS:
            return {"outcome": "out_of_time"}
        started = time.monotonic()
        try:
            # Whether a distribution has changed is slow to ask, and does not depend on the tensor's size.
            sort = repr((call.title, call.kwargs, call.args[1:], [x.values.dtype for x in call.inputs]))
            found = judge(call, self._other, distributions=sort not in self._streams)
            if found.kind == RANDOM and not found.blocks:
                self._streams.add(sort)
            if not found.is_difference:
                return {"outcome": found.kind}
            changes = [self._change(*cause) for cause in shrink.causes(call, found, self._other)]
            return {"outcome": "different", "changes": changes}
        except Died:
            return {"outcome": "crashed"}
        except Failed as error:
            return {
                "outcome": "not_replayed" if isinstance(error, FailedOnBaseline) else "raised",
                "why": str(error),
            }
        except RuntimeError as error:  # judging needs operations that an unusual dtype lacks
            return {"outcome": "not_replayed", "why": repr(error)}
        finally:
            self._compiling += (time.monotonic() - started) * call.is_program

    def _change(self, call: Call, found: Judgement) -> dict[str, Any]:
        """Only the first call of each change is shrunk and described."""
        word = call.title if call.method or call.is_program else names.family(call.name)
        identity = f"{word} {found.kind}{' distribution' * found.changes_distribution}"
        change = {"id": identity, "kind": found.kind, "call": call.title, "blocks": found.blocks}
        if identity in self._described:
            return change
        call, found = shrink.shrink(call, found, self._other)
        try:
            text = script.write(call, found, str(torch.__version__).partition("+")[0])
        except (script.NeedsData, calls.Unstorable, Failed):
            return change  # and no numbers, which would be the user's. A later call may do better
        self._described.add(identity)
        return {**change, "script": text, **_numbers(call, found)}


def _numbers(call: Call, found: Judgement) -> dict[str, Any]:
    shown = {"example": script.example(call), "part": found.key}
    if found.kind == TYPE:
        return {**shown, "old": found.old, "new": found.new}
    if found.changes_distribution:
        old, new = (each.sort()[0][:: max(1, len(each) // _MOST_PLOTTED)] for each in (found.old, found.new))
        shown.update(old=f"{found.old.mean():.4g} on average", new=f"{found.new.mean():.4g} on average")
    else:
        start = max(0, found.places[0] - _MOST_PLOTTED // 2)
        old, new = (each[start : start + _MOST_PLOTTED] for each in (found.old, found.new))
        places = list(range(len(old))) if len(found.old) <= 4 else found.places
        shown.update(old=script.numbers(found.old[places]), new=script.numbers(found.new[places]))
    plotted = [(each.abs() if each.is_complex() else each).double().tolist() for each in (old, new)]
    return {**shown, "plot": plotted}
