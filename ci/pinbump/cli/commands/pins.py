"""`pinbump pins`: list a repository's torch pins and the drift among them."""

import argparse
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from pinbump.matrix.pin_settings import settings_in
from pinbump.pins import Drift, Pin, Survey, scan
from pinbump.util.errors import Exit
from pinbump.util.text import count, printable

_JSON_FIELDS = ("package", "kind", "value", "version", "file", "line", "live", "role", "note")


def main(args: argparse.Namespace) -> Exit:
    survey = scan(args.folder, settings_in(args.folder))
    print(_as_json(survey) if args.json else "\n".join(map(_shown, _lines(survey))))
    return Exit.REGRESSION if survey.drift else Exit.PASS


def _shown(line: str) -> str:
    return printable(line).replace("\n", "\\n")  # a file's name can hold a line break


def _today(survey: Survey) -> dict[str, tuple[str, str]]:
    unclear = {drift.package for drift in survey.drift if drift.about == "version"}
    packages = sorted({pin.package for pin in survey.pins} - unclear)
    return {package: current for package in packages if (current := survey.current(package))}


def _as_json(survey: Survey) -> str:
    from pinbump.util.storage import FORMAT  # brings pydantic, which would slow the plain listing

    def entries(pins: Sequence[Pin]) -> list[dict[str, object]]:
        return [{name: getattr(pin, name) for name in _JSON_FIELDS} for pin in pins]

    fields = {
        "format": FORMAT,
        "current": {name: {"version": now[0], "channel": now[1]} for name, now in _today(survey).items()},
        "pins": entries(survey.pins),
        "drift": [{"package": d.package, "about": d.about, "pins": entries(d.pins)} for d in survey.drift],
        "warnings": [asdict(warning) for warning in survey.warnings],
    }
    return json.dumps(fields, indent=1)


def _lines(survey: Survey) -> Iterator[str]:
    today = _today(survey)
    live = [pin for pin in survey.pins if pin.live]
    for package in sorted({pin.package for pin in live}):
        yield f"{package} {today[package][0]} ({today[package][1]})" if package in today else package
        yield from _table([(pin.place, pin.kind, _value(pin)) for pin in survey.live(package)])
    # Those that are tied to no pin say nothing about a version, and a large repository has dozens.
    if others := [pin for pin in survey.pins if not pin.live and pin.kind not in ("index", "reference")]:
        yield "Not live"
        yield from _table([(pin.place, f"{pin.package} {pin.value}", _role(pin)) for pin in others])
    for warning in survey.warnings:
        yield f"warning: {warning.file}:{warning.line}: {warning.message}"
    if survey.warnings:
        yield ""
    for drift in survey.drift:
        yield from _drift(drift)
    verdict = (
        f"Drift in {', '.join(dict.fromkeys(d.package for d in survey.drift))}"
        if survey.drift
        else "No drift"
    )
    yield f"{count(len(live), 'live pin')} in {count(survey.files_read, 'text file')}. {verdict}."


def _drift(drift: Drift) -> Iterator[str]:
    yield f"drift: the pins of {drift.package} disagree about the {drift.about}"
    yield from _table(sorted(((pin.place, _value(pin)) for pin in drift.pins), key=lambda row: row[1]))


def _value(pin: Pin) -> str:
    return pin.version if pin.is_nightly else pin.value + pin.date_suffix


def _role(pin: Pin) -> str:
    return f"{pin.role}: {pin.note}" if pin.note else pin.role


def _table(rows: Sequence[tuple[str, ...]]) -> Iterator[str]:
    widths = [min(max(map(len, column)), 60) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
    yield ""
