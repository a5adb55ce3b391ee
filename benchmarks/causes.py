"""Time causes on repetitive text, where a careless pattern takes quadratic time and many seconds."""

import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from pinbump.causes import cause_of, last_error
from pinbump.model.outcomes import Failure
from support.fragments import FRAGMENTS


def seconds_for(fragment):
    text = "x" + fragment * (50_000 // len(fragment)) + "x"
    started = time.process_time()
    cause_of(Failure(text[1:]))
    last_error(text)
    return time.process_time() - started


if __name__ == "__main__":
    seconds, fragment = max((seconds_for(fragment), fragment) for fragment in FRAGMENTS)
    print(f"The slowest of {len(FRAGMENTS)} lines of 50,000 characters repeats {fragment!r}: {seconds:.2f} s")
