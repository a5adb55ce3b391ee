"""Finding the error in a command's output."""

import pytest

from pinbump.causes import last_error

MAKE = "make[1]: *** [Makefile:4: k.o] Error 1\nmake: *** [all] Error 2\n"
NINJA = "[3/9] Building CXX object z.o\nninja: build stopped: subcommand failed.\n"
PIP = "  note: This error originates from a subprocess.\nERROR: Failed building wheel for ops\n"


def traceback(error: str, source: str = "main()") -> str:
    return (
        f'Traceback (most recent call last):\n  File "run.py", line 3, in <module>\n    {source}\n{error}\n'
    )


def indented(text: str) -> str:
    return "".join(f"      {line}\n" for line in text.splitlines())


@pytest.mark.parametrize(
    ("output", "error"),
    [
        ("", ""),
        ("step one\nthe moon is wrong\n\n", "the moon is wrong"),
        ("the moon is wrong\n" + MAKE, "the moon is wrong"),
        (MAKE, "make: *** [all] Error 2"),
        ("loading\n" + traceback("ValueError: bad\nshape (2, 3)") + MAKE, "ValueError: bad\nshape (2, 3)"),
        (indented(traceback("KeyError: 'k'")) + PIP, "KeyError: 'k'"),
        ("".join(f"[rank1]: {line}\n" for line in traceback("KeyError: 1").splitlines()), "KeyError: 1"),
        ("k.c:1:1: warning: old\nk.c:2:1: \x1b[31merror:\x1b[0m no f\n" + MAKE, "k.c:2:1: error: no f"),
        ("FAILED: lib/k.o\ng++ -Werror -c k.c\nk.c:2:1: error: no f\n" + NINJA, "k.c:2:1: error: no f"),
        (
            "k.c:(.text+0x5): undefined reference to `f'\ncollect2: error: ld returned 1 exit status\n"
            + MAKE,
            "k.c:(.text+0x5): undefined reference to `f'",
        ),
        (
            "k.c:2:1: error: no f\n"
            + traceback("subprocess.CalledProcessError: Command '['ninja']' returned non-zero exit status 1.")
            + "\nThe above exception was the direct cause of the following exception:\n\n"
            + traceback("RuntimeError: Error compiling objects for extension"),
            "k.c:2:1: error: no f",
        ),
        (
            "CMake Error at CMakeLists.txt:3 (message):\n  no Torch\n\n-- Configuring incomplete",
            "CMake Error at CMakeLists.txt:3 (message):\n  no Torch",
        ),
    ],
)
def test_finds_the_error(output: str, error: str) -> None:
    assert last_error(output) == error


def test_the_last_exception_comes_first() -> None:
    assert last_error(traceback("KeyError: 1") + traceback("OSError: 2")).splitlines()[0] == "OSError: 2"


def test_the_order_of_a_parallel_build_changes_nothing() -> None:
    a, b = "a.c:1:1: error: no f\n", "b.c:1:1: error: no g\n"
    assert last_error(a + b + NINJA) == last_error(b + a + NINJA)


@pytest.mark.parametrize(
    "template",
    [
        "k.c:1:1: error: no {}\nk.c:2:1: error: the same as ever\n" + MAKE,
        "error: the same as ever\nfatal: cannot read {}\n",
        "cannot read {}\ndone\n",
        "make: *** No rule to make target '{}'.  Stop.\n",
        "make: *** [k] {}\n",
        "error: command '{}' failed: No such file or directory\n" + PIP,
        "Undefined symbols for architecture arm64:\n  _{}\nclang: error: linker command failed\n",
        traceback("AssertionError", "assert {}"),
        traceback("AssertionError", "assert {}").partition("\n")[2],
        '  File "a.py", line 1\n    def {}(:\n          ^\nSyntaxError: invalid syntax\n',
        traceback("KeyError: '{}'") + traceback("RuntimeError: some models failed"),
        traceback("ChildFailedError:\n============\nexitcode: {}\n============"),
        traceback("subprocess.CalledProcessError: Command '['{}']' returned non-zero exit status 1."),
        "FAIL: test_{} (t.T)\n--------\n"
        + traceback("AssertionError: 1 != 2")
        + "--------\nFAILED (failures=1)",
        "FAILED t.py::test_{} - KeyError\n=== 1 failed in 0.1s ===\n",
        "t.cc:3: Failure\nValue of: {}\n[  FAILED  ] A.B\n 1 FAILED TEST\n",
        "The following tests FAILED:\n\t  1 - {} (Failed)\nErrors while running CTest\n",
        "terminate called after throwing an instance of 'E'\n  what():  {}\nAborted (core dumped)\n",
    ],
)
def test_two_failures_stay_apart(template: str) -> None:
    assert last_error(template.format("alpha")) != last_error(template.format("beta"))
