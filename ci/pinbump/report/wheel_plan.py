"""A plan and the nightly calendar, for people and as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from pinbump.model.blocks import Block, Bullets, Grid, Paragraph
from pinbump.model.cells import Cell
from pinbump.model.triage import Verdict
from pinbump.util.storage import FORMAT
from pinbump.wheels.calendar import Calendar
from pinbump.wheels.resolve import Plan, Resolved

_DAY_MARKS: dict[str, tuple[str, Verdict]] = {
    "all": ("yes", Verdict.PASS),
    "some": ("some", Verdict.INCONCLUSIVE),
    "none": ("-", Verdict.REGRESSION),
    "outage": ("?", Verdict.INCONCLUSIVE),
}


def plan_json(cells: Sequence[Cell], plan: Plan) -> dict[str, Any]:
    def described(cell: Cell) -> dict[str, Any]:
        axes = {
            "channel": cell.pin.channel,
            "accelerator": cell.accelerator,
            "python": cell.python,
            "os": cell.os,
        }
        head = {"id": cell.id, "role": cell.role, "baseline": cell.baseline or None, **axes}
        if isinstance(answer := plan.cells[cell.id], Resolved):
            wheels = {
                wheel.name: {
                    "version": wheel.version,
                    "url": wheel.url,
                    "sha256": wheel.sha256 or None,
                    "channel": wheel.channel or None,
                }
                for wheel in answer.wheels
            }
            return head | {"status": "ready", "wheels": wheels}
        return head | {"status": "unavailable", "wheels": {}} | asdict(answer)

    passed_over = [asdict(each) for each in plan.passed_over]
    return {
        "format": FORMAT,
        "cells": list(map(described, cells)),
        "passed_over": passed_over,
        "warnings": plan.warnings,
    }


def plan_blocks(cells: Sequence[Cell], plan: Plan) -> Iterator[Block]:
    rows: list[list[tuple[str, Verdict | None]]] = []
    reasons = []
    for cell in cells:
        if isinstance(answer := plan.cells[cell.id], Resolved):
            wheels = ", ".join(f"{wheel.name} {wheel.version}" for wheel in answer.wheels)
            rows.append([(cell.id, None), ("ready", Verdict.PASS), (wheels, None)])
        else:
            rows.append(
                [
                    (cell.id, None),
                    ("unavailable", Verdict.INCONCLUSIVE),
                    ("outage" if answer.outage else "", None),
                ]
            )
            reasons.append(f"{cell.id}: {answer}")
    yield Grid(["Cell", "Status", "Wheels"], rows)
    if lines := [*reasons, *map(str, plan.passed_over)]:
        yield Paragraph([""])
        yield Bullets([[line] for line in lines])


def calendar_json(calendar: Calendar) -> dict[str, Any]:
    days = [day.isoformat() for day in calendar.days]
    columns = [
        asdict(column) | {"days": dict(zip(days, column.days, strict=True))} for column in calendar.columns
    ]
    return {"format": FORMAT, "calendar": columns}


def calendar_blocks(calendar: Calendar) -> Iterator[Block]:
    header = ["Day", *(f"{column.accelerator} {column.package}" for column in calendar.columns)]
    rows: list[list[tuple[str, Verdict | None]]] = [
        [(f"{day} {day:%a}", None), *(_DAY_MARKS[column.days[place]] for column in calendar.columns)]
        for place, day in enumerate(calendar.days)
    ]
    yield Grid(header, rows)
    yield Paragraph(
        ["yes: built for every Python and OS of the matrix; some: for some; -: for none; ?: outage"]
    )
    if outages := [[column.outage] for column in calendar.columns if column.outage]:
        yield Bullets(outages)
