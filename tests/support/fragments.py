"""Pieces of text that the patterns of causes/ look for."""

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
