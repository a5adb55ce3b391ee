"""Time causes on repetitive text, where a careless pattern takes quadratic time and many seconds."""

import time

from pinbump.causes import cause_of, last_error
from pinbump.model.outcomes import Failure

FRAGMENTS = [
    *("\n", " ", "  ", ":", "'", '"', "/", "\\", "(", "[", "{", "a.", "a/", "0", "1.", "0x", "a1", "\x1b["),
    *("E   ", "> ", "| ", "+-+-------- 1 ---", "^", "t.py:1: in f", 'File "f", line 1, in f', "assert "),
    *("Traceback (most recent call last):", "During handling of the above exception", "ValueError", "at "),
    *("k.c:1:1: error: ", "make: *** [", "tensor([", "{'a', ", "g++ -O2 k.c ", "Hint: ", "out of memory. "),
    *(
        "If you ",
        "Command '",
        "'/a ",
        "triton_poi_fused_",
        "pid 1, ",
        "after the following passes: [",
        "ld: ",
    ),
]


def seconds_for(fragment):
    text = "x" + fragment * (50_000 // len(fragment)) + "x"
    started = time.process_time()
    cause_of(Failure(text[1:]))
    last_error(text)
    return time.process_time() - started


if __name__ == "__main__":
    seconds, fragment = max((seconds_for(fragment), fragment) for fragment in FRAGMENTS)
    print(f"The slowest of {len(FRAGMENTS)} lines of 50,000 characters repeats {fragment!r}: {seconds:.2f} s")
