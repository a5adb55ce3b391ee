"""The frames of a traceback in each style, and the excerpt that keeps them."""

import pytest

from pinbump.causes import short_trace
from pinbump.causes.frames import frames_in
from pinbump.model.outcomes import Failure

SHORT = """\
tests/test_net.py:4: in test_net
    net.run()
    ^^^^^^^^^
../env/site-packages/torch/ops.py:9: in bmm
    raise TypeError("no")
E   TypeError: no
"""
LONG = """\
    def test_net():
>       net.run()

tests/test_net.py:4:
_ _ _ _ _ _ _ _ _ _

    def bmm():
>       raise TypeError("no")
E       TypeError: no

../env/site-packages/torch/ops.py:9: TypeError
"""
NATIVE = r"""Traceback (most recent call last):
  File "tests\test_net.py", line 4, in test_net
    net.run()
  File "..\env\site-packages\torch\ops.py", line 9, in bmm
    raise TypeError("no")
TypeError: no
"""
GROUP = "  + Exception Group Traceback (most recent call last):\n" + "".join(
    f"    | {line}\n" for line in NATIVE.splitlines()
)
CAUSE = "\nThe above exception was the direct cause of the following exception:\n"
CONTEXT = "\nDuring handling of the above exception, another exception occurred:\n"


def functions(text):
    return [frame.function for frame in frames_in(text.splitlines())]


def stack(*places):
    """Each place is `file:function`."""
    frames = (place.replace(":", ".py:1: in ") + "\n    call()\n" for place in places)
    return "".join(frames) + "E   Error: no\n"


@pytest.mark.parametrize("text", [SHORT, LONG, NATIVE, GROUP], ids=["short", "long", "native", "group"])
def test_each_style_gives_the_same_frames(text):
    inner, outer = frames_in(text.splitlines())
    assert inner.installed_path == "torch/ops.py"
    assert inner.line == 9
    assert inner.source == 'raise TypeError("no")'
    assert outer.path == "tests/test_net.py"
    assert outer.source == "net.run()"


def test_a_crash_lists_its_own_thread_deepest_first():
    text = """Fatal Python error: Segmentation fault
Thread 0x02 (most recent call first):
  File "/a/pool.py", line 1 in wait
Current thread 0x01 (most recent call first):
  File "/a/net.py", line 2 in run
  File "/a/test_net.py", line 3 in test_net
Thread 0x03 (most recent call first):
  File "/a/pool.py", line 4 in idle
"""
    assert functions(text) == ["run", "test_net", "wait", "idle"]
    assert not any(frame.source for frame in frames_in(text.splitlines()))


def test_a_warning_is_no_frame():
    assert functions(f"site-packages/torch/a.py:3: UserWarning: old\n  warn()\n{SHORT}") == [
        "bmm",
        "test_net",
    ]


@pytest.mark.parametrize(
    ("text", "nearest"),
    [
        (stack("a:handler", "a:root") + CAUSE + stack("t:test", "a:handler", "a:wrap"), "root"),
        (stack("a:handler", "a:root") + CONTEXT + stack("t:test", "a:handler"), "root"),
        (stack("a:handler", "a:lookup") + CONTEXT + stack("t:test", "a:handler", "a:fallback"), "fallback"),
        (stack("a:handler", "site-packages/torch/b:root") + CONTEXT + stack("a:handler", "a:fail"), "root"),
    ],
    ids=["cause", "reworded", "fallback", "helper"],
)
def test_the_real_error_of_a_chain_comes_first(text, nearest):
    assert functions(text)[0] == nearest


@pytest.mark.parametrize(
    ("heading", "order"),
    [
        ("from user code:", ["forward", "test"]),
        ("Original Traceback (most recent call last):", ["forward", "test"]),
        ("Original traceback:", ["test", "forward"]),
    ],
)
def test_frames_in_a_message_are_deeper_unless_they_only_made_a_node(heading, order):
    text = stack("t:test") + f'E   {heading}\nE     File "net.py", line 2, in forward\nE       x + 1\n'
    assert functions(text) == order


def test_the_excerpt_keeps_the_projects_frame_and_the_suspects():
    places = [
        "t:test",
        *["t:helper"] * 9,
        "src/net:lower",
        *(f"site-packages/torch/m{n}:f" for n in range(30)),
    ]
    trace = short_trace(Failure("Error: no", stack(*places)), keep=[("torch/m12.py", 1)])
    assert "src/net.py:1: in lower\n    call()" in trace
    assert "torch/m12.py:1: in f\n    call()" in trace
    assert "E   Error: no" in trace
    assert len(trace.splitlines()) <= 20
