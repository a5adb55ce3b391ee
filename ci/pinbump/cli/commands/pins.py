"""`pinbump pins`: list a repository's torch pins and the drift among them."""

import argparse
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from pinbump.matrix.load import settings_in
from pinbump.pins import Drift, Mention, Survey, scan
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
    packages = sorted({mention.package for mention in survey.mentions} - unclear)
    return {package: current for package in packages if (current := survey.current(package))}


def _as_json(survey: Survey) -> str:
    from pinbump.util.storage import FORMAT  # brings pydantic, which would slow the plain listing

    def entries(mentions: Sequence[Mention]) -> list[dict[str, object]]:
        return [{name: getattr(mention, name) for name in _JSON_FIELDS} for mention in mentions]

    fields = {
        "format": FORMAT,
        "current": {name: {"version": now[0], "channel": now[1]} for name, now in _today(survey).items()},
        "pins": entries(survey.mentions),
        "drift": [
            {"package": d.package, "about": d.about, "pins": entries(d.mentions)} for d in survey.drift
        ],
        "warnings": [asdict(warning) for warning in survey.warnings],
    }
    return json.dumps(fields, indent=1)


def _lines(survey: Survey) -> Iterator[str]:
    today = _today(survey)
    live = [mention for mention in survey.mentions if mention.live]
    for package in sorted({mention.package for mention in live}):
        yield f"{package} {today[package][0]} ({today[package][1]})" if package in today else package
        yield from _table(
            [(mention.place, mention.kind, _value(mention)) for mention in survey.live(package)]
        )
    # Those that are tied to no pin say nothing about a version, and a large repository has dozens.
    if others := [
        mention
        for mention in survey.mentions
        if not mention.live and mention.kind not in ("index", "reference")
    ]:
        yield "Not live"
        yield from _table(
            [(mention.place, f"{mention.package} {mention.value}", _role(mention)) for mention in others]
        )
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
    yield f"{count(len(live), 'live mention')} in {count(survey.files_read, 'text file')}. {verdict}."


def _drift(drift: Drift) -> Iterator[str]:
    yield f"drift: the pins of {drift.package} disagree about the {drift.about}"
    yield from _table(
        sorted(((mention.place, _value(mention)) for mention in drift.mentions), key=lambda row: row[1])
    )


def _value(mention: Mention) -> str:
    return mention.version if mention.is_nightly else mention.value + mention.date_suffix


def _role(mention: Mention) -> str:
    return f"{mention.role}: {mention.note}" if mention.note else mention.role


def _table(rows: Sequence[tuple[str, ...]]) -> Iterator[str]:
    widths = [min(max(map(len, column)), 60) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
    yield ""
