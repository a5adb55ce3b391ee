"""Check causes and JUnit reading against cases that cannot be committed: python tests/outside_cases.py DIR

DIR holds pairs.json, a list of {a, b, same, why}, and junit/ with an index.json of {file, counts, flaky}.
"""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "ci"))

from pinbump.causes import cause_of
from pinbump.jobs.junit import UnreadableJUnit, read_junit
from pinbump.model.outcomes import Failure, Outcome

REQUIRED_SHARE = 0.9


def check_pairs(path: Path) -> bool:
    pairs = json.loads(path.read_text(encoding="utf-8"))
    wrong: Counter[str] = Counter()
    for pair in pairs:
        a, b = (cause_of(Failure(pair[side])).key for side in "ab")
        if (a == b) != pair["same"]:
            fault = "false alarm" if pair["same"] else "false merge"
            wrong[fault] += 1
            print(f"{fault}: {pair.get('why', '')}\n  {a}\n  {b}")
    right = len(pairs) - wrong.total()
    print(
        f"pairs: {right} of {len(pairs)} right, "
        f"{wrong['false merge']} false merges, {wrong['false alarm']} false alarms"
    )
    return bool(pairs) and not wrong["false merge"] and right >= REQUIRED_SHARE * len(pairs)


def counts_in(path: Path) -> dict[str, int]:
    outcomes = Counter(test.outcome for test in read_junit(path))
    return {
        "passed": outcomes[Outcome.PASSED] + outcomes[Outcome.FLAKY],
        "failed": outcomes[Outcome.FAILED],
        "skipped": outcomes[Outcome.SKIPPED],
        "flaky": outcomes[Outcome.FLAKY],
    }


def check_junit(folder: Path) -> bool:
    entries = json.loads((folder / "index.json").read_text(encoding="utf-8"))
    right = 0
    for entry in entries:
        expected = {**entry["counts"], "flaky": entry["flaky"]}
        try:
            found = counts_in(folder / entry["file"])
        except UnreadableJUnit as error:
            print(error)
            continue
        if found == expected:
            right += 1
        else:
            print(f"{entry['file']}: expected {expected}, found {found}")
    print(f"junit: {right} of {len(entries)} files have the right counts")
    return 0 < right == len(entries)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR")
    folder = parser.parse_args().folder
    try:
        checks = [check_pairs(folder / "pairs.json"), check_junit(folder / "junit")]
    except OSError as error:
        parser.error(f"{error.filename}: {error.strerror}")
    return 0 if all(checks) else 1


if __name__ == "__main__":
    sys.exit(main())
