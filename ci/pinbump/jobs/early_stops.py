"""Telling that a command stopped at a failure. An old failure would then hide a new one behind it."""

import re
import shlex
from collections.abc import Sequence
from pathlib import PurePath

# Short options count only after the program that they belong to: `bash -x` stops nothing.
_SHORT_OPTIONS = {
    "pytest": re.compile(r"-[qvsl]*x[qvsl]*"),
    "py.test": re.compile(r"-[qvsl]*x[qvsl]*"),
    "unittest": re.compile(r"-[qvbc]*f[qvbc]*"),
    "xmlrunner": re.compile(r"-[qvbc]*f[qvbc]*"),
}
_AT_FIRST_FAILURE = re.compile(
    r"--?(exitfirst|stop-on-failure|fail-?fast|bail|gtest_fail_fast|notest_keep_going)(=(1|true))?"
)
_AFTER_SOME = re.compile(r"--(?:maxfail|bail)[= ](\d+)")
_NEXT_COMMAND = ("&&", "||", ";", "|")
# pytest's own account, which also covers addopts and scripts.
_PYTEST_STOPPED = re.compile(
    r"!{3,} (?:[\w.]*Interrupted: )?"
    r"(stopping after \d+ failures|\d+ errors? during collection|Test failed, continuing from this test)"
)


def words_of(arguments: Sequence[str]) -> list[str]:
    """A command's arguments, with the script of a shell's -c split into its words."""
    words = []
    for place, argument in enumerate(arguments):
        follows_c = place and re.fullmatch(r"-\w*c", arguments[place - 1])
        if not follows_c or not any(PurePath(each).stem.endswith("sh") for each in arguments[:place]):
            words.append(argument)
            continue
        script = shlex.shlex(argument, posix=True, punctuation_chars=";&|")
        script.whitespace_split = True
        try:
            words += list(script)
        except ValueError:
            words += argument.split()
    return words


def why_stopped(words: Sequence[str], output: str, failures: int) -> str:
    """What shows that a command with this many failed tests left others unrun, if anything does."""
    if said := _PYTEST_STOPPED.search(output):
        return f'pytest says "{said[1]}"'
    short = None
    for place, word in enumerate(words):
        if some := _AFTER_SOME.match(" ".join(words[place : place + 2])):
            if 0 < int(some[1]) <= failures:
                return f"it has `{some[0]}`"
        elif failures and (_AT_FIRST_FAILURE.fullmatch(word) or (short and short.fullmatch(word))):
            return f"it has `{word}`"
        elif word in _NEXT_COMMAND:
            short = None
        else:
            short = _SHORT_OPTIONS.get(PurePath(word).name.removesuffix(".exe"), short)
    return ""
