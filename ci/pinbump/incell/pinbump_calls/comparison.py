"""Goes through a recording, and describes each difference once."""

from __future__ import annotations

import contextlib
import json
import math
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from pinbump_calls import calls, names, replay, script, shrink
from pinbump_calls.calls import Call
from pinbump_calls.judge import RANDOM, FailedOnBaseline, Judgement, judge, on_both, slower
from pinbump_calls.replay import Died, Failed, OtherTorch

_MOST_PLOTTED = 32


def _lines(file: Path) -> Iterator[dict[str, Any]]:
    with file.open("rb") as lines:
        for line in lines:
            with contextlib.suppress(ValueError):  # a process was killed as it wrote
                yield json.loads(line)


def _recorded(folder: str) -> Iterator[tuple[Path, dict[str, Any]]]:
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
    comparer = _Comparer(other, orders["seconds_to_compile"])
    with journal.open("a", buffering=1, encoding="utf-8") as out:
        for file, line in _recorded(orders["recording"]):
            if line["digest"] not in begun:
                begun.add(line["digest"])
                print(json.dumps({"begun": line["digest"]}), file=out)
                print(json.dumps({"digest": line["digest"], **comparer.outcome(file, line)}), file=out)
        print(json.dumps({"finished": True}), file=out)
    other.close()


class _Comparer:
    def __init__(self, other: OtherTorch, seconds_to_compile: float) -> None:
        self._other = other
        self._described: set[str] = set()
        self._streams: set[Any] = set()
        # By backend, so that the slow one does not use up the time of the others.
        self._time_left: dict[str, float] = defaultdict(lambda: seconds_to_compile)

    def outcome(self, file: Path, line: dict[str, Any]) -> dict[str, Any]:
        try:
            call = _read(file, line)
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            return {"outcome": "not_replayed", "why": repr(error)}
        backend = call.context.get("backend", "")
        if call.is_program and self._time_left[backend] <= 0:
            return {"outcome": "out_of_time"}
        started = time.monotonic()
        try:
            first = on_both(call, self._other)
            found = self._judge(call, first)
            causes = shrink.causes(call, found, self._other) if found.is_difference else []
            changes = [*(self._change(*cause) for cause in causes), *self._slowdown(call, first)]
            return {"outcome": "different" if causes else found.kind, "changes": changes}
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
            self._time_left[backend] -= (time.monotonic() - started) * call.is_program

    def _judge(self, call: Call, first: Any) -> Judgement:
        found = judge(call, self._other, distributions=False, first=first)
        if found.kind == RANDOM:
            # Whether a distribution has changed is slow to ask. It shows sooner in a larger result.
            dtypes, size = [x.values.dtype for x in call.inputs], len(found.old).bit_length() // 3
            if (sort := repr((call.title, call.kwargs, call.args[1:], dtypes, size))) not in self._streams:
                found = judge(call, self._other, first=first)
            if not found.blocks:
                self._streams.add(sort)
        return found

    def _slowdown(self, call: Call, first: Any) -> Iterator[dict[str, Any]]:
        if seconds := slower(call, self._other, *first):
            old, new = (f"{each * 1000:.3g} ms" for each in seconds)
            yield {**_named(call, "duration"), "blocks": False, "old": old, "new": new}

    def _change(self, call: Call, found: Judgement) -> dict[str, Any]:
        """Only the first call of each change is shrunk and described."""
        change = {**_named(call, found.kind), "blocks": found.blocks}
        identity = change["id"] = change["id"] + " distribution" * found.changes_distribution
        if identity in self._described:
            return change
        call, found = shrink.shrink(call, found, self._other)
        try:
            text = script.write(call, found, str(torch.__version__).partition("+")[0])
        except (script.NeedsData, calls.Unstorable, Failed):
            return change  # and no numbers, which would be the user's. A later call may do better
        self._described.add(identity)
        return {**change, "script": text, **_numbers(call, found), "chart": _chart(call, found, self._other)}


def _named(call: Call, kind: str) -> dict[str, Any]:
    operation = call.title if call.method or call.is_program else names.usual_spelling(call.name)
    return {"id": f"{operation} {kind}", "kind": kind, "operation": operation, "call": call.title}


def _numbers(call: Call, found: Judgement) -> dict[str, str]:
    if found.is_text:
        old, new = found.old, found.new
    elif found.changes_distribution:
        old, new = (f"{each.mean():.4g} on average" for each in (found.old, found.new))
    else:
        places = list(range(len(found.old))) if len(found.old) <= 4 else found.places
        old, new = (script.numbers(each[places]) for each in (found.old, found.new))
    return {"example": script.example(call), "part": found.key, "old": old, "new": new}


def _chart(call: Call, found: Judgement, other: OtherTorch) -> dict[str, Any] | None:
    if found.is_text:
        return None
    along, old, new = "the result's elements", found.old, found.new
    x = torch.arange(len(old))
    if found.changes_distribution:
        along, old, new = "the seeds, from the lowest result", old.sort()[0], new.sort()[0]
        shown = slice(None, None, max(1, len(old) // _MOST_PLOTTED))
    else:
        start = max(0, found.places[0] - _MOST_PLOTTED // 2)
        shown = slice(start, start + _MOST_PLOTTED)
    if len(old) == 1 and call.inputs and call.inputs[0].values.numel() == 1 and found.kind != RANDOM:
        with contextlib.suppress(Failed, KeyError, RuntimeError):
            along, (x, old, new) = "the first input", _around(call, found.key, other)

    def plain(values: Any) -> list[float | None]:
        real = (values.abs() if values.is_complex() else values)[shown].double().tolist()
        return [each if math.isfinite(each) else None for each in real]

    return {"along": along, "x": plain(x), "old": plain(old), "new": plain(new)}


def _around(call: Call, key: str, other: OtherTorch) -> tuple[Any, Any, Any]:
    """Inputs on either side of the one that shows the difference, and both torches' results for them."""
    first = call.inputs[0]
    centre = first.values.flatten().double().nan_to_num(0, 0, 0).clamp(-1e4, 1e4)
    step = max(float(centre.abs()), 1) / 8 if first.values.is_floating_point() else 1
    inputs = (centre + step * torch.arange(-8, 9)).clamp(
        min=0 if first.values.dtype == torch.uint8 else -1e30
    )
    inputs = inputs.to(first.values.dtype).unique()
    if not (inputs == first.values.flatten()).any():
        raise Failed
    nearby = [
        replace(call, inputs=[first.with_values(x.reshape(first.values.shape)), *call.inputs[1:]])
        for x in inputs
    ]
    old, new = (torch.cat([run(each).tensors[key] for each in nearby]) for run in (replay.run, other.run))
    return inputs, old, new
