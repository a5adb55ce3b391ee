"""Replay a project's real bump commit, and compare its lines with what `pinbump bump` would edit and list.

    python benchmarks/pins_replay.py CLONE COMMIT torch=2.12.0 torchvision=0.27.0 --channel test

CLONE has the commit's parent checked out. Nothing is written, and no index is asked.
"""

import argparse
import re
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "ci"))

from pinbump.pins import Move, plan_edits, scan
from pinbump.pins.mentions import series
from pinbump.util import git

Place = tuple[str, int]


def changed_lines(clone: Path, commit: str) -> tuple[dict[Place, str], dict[str, str]]:
    """The lines that the commit removed or rewrote, and the text that it added to each file."""
    removed: dict[Place, str] = {}
    added: dict[str, str] = {}
    for file in (git.ask(clone, "diff", "--name-only", "--diff-filter=M", "HEAD", commit) or "").splitlines():
        number = 0
        for line in (git.ask(clone, "diff", "-U0", "HEAD", commit, "--", file) or "").split("\n"):
            if hunk := re.match(r"@@ -(\d+)", line):
                number = int(hunk[1])
            elif number and line.startswith("-"):
                removed[file, number] = line[1:].strip()
                number += 1
            elif number and line.startswith("+"):
                added[file] = added.get(file, "") + line[1:] + "\n"
    return removed, added


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path)
    parser.add_argument("commit")
    parser.add_argument("versions", nargs="+", metavar="PACKAGE=VERSION")
    parser.add_argument("--channel", default="release")
    parser.add_argument("--torch-commit", default="")
    parser.add_argument("--old", default="", help="a regex for the old versions; default: today's series")
    parser.add_argument("-v", "--verbose", action="store_true", help="also print what is listed")
    args = parser.parse_args()
    versions = dict(each.split("=") for each in args.versions)
    survey = scan(args.clone)
    today = {re.escape(series(version)) for name in versions for version in survey.versions_today(name)}
    old = re.compile(args.old or rf"(?<![\d.])(?:{'|'.join(today)})(?!\d)")
    edits = plan_edits(survey, Move(versions.pop("torch"), args.channel, versions, args.torch_commit))
    removed, added = changed_lines(args.clone, args.commit)

    edited = {(change.file, change.line): change for change in edits.changes}
    listed = {(each.file, each.line) for each in edits.left_alone}
    locks = {mention.file for mention in survey.mentions if mention.role == "lock"}
    counts = dict.fromkeys(("same", "listed", "missed", "different", "extra"), 0)
    for place in sorted({*edited, *(place for place, text in removed.items() if old.search(text))}):
        if place[0] in locks:
            continue
        if place not in edited:
            kind = "listed" if place in listed else "missed"
        elif place not in removed:
            kind = "extra"
        else:
            kind = "same" if edited[place].new in added.get(place[0], "") else "different"
        counts[kind] += 1
        if kind not in ("same", "listed"):
            text = removed.get(place) or survey.sources[place[0]].lines[place[1] - 1].strip()
            print(f"  {kind}: {place[0]}:{place[1]}: {text[:120]}")
    for each in edits.left_alone if args.verbose else ():
        print(f"  left alone: {each.file}:{each.line}: {each.reason}")
    print(", ".join(f"{number} {kind}" for kind, number in counts.items()), f"({len(listed)} listed in all)")
    return 1 if counts["missed"] else 0


if __name__ == "__main__":
    sys.exit(main())
