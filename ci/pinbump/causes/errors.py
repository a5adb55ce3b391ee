"""Choose the parts of a failure that say what went wrong, whichever runner wrote it."""

import re

from pinbump.causes.output import last_error
from pinbump.causes.terminal import plain, squeezed
from pinbump.causes.tracebacks import Raised, exceptions_in
from pinbump.junit import OUTPUT_TYPE
from pinbump.outcomes import Failure

RUNNER_TYPE = "pinbump"  # our own runner's failures: the message is the whole cause

_PHASE = re.compile(r'failed on (?:setup|teardown) with "(.*)"\s*$', re.S)
_PLACEHOLDERS = ("collection failure", "test setup failure", "test teardown failure", "internal error")
_WORKER_CRASH = re.compile(r"worker '?\w+'? crashed while running\b.*")
_ONE_LINE_DEF = re.compile(r"(?:async )?def \w+\([^()]*\): ?")
_REWRITTEN_ASSERT = re.compile(r"^\s*(?:AssertionError: )?assert ", re.M)
_CHECK_CALL = re.compile(r"(?:^|[;:] ?)(?:with )?(?:\w{1,60}\.){0,6}(?:assert\w{1,60}|raises|warns)\(")
_WORDLESS = re.compile(r"(?:^|: )[\w.]{0,200}(?:Error|Exception|StopIteration):? ?$", re.M)
_TYPE_ALONE = re.compile(r"[\w.]+:?")


def errors_of(failure: Failure) -> tuple[Raised, ...]:
    """The failure's errors, root first. Each keeps its statement only where its words say too little."""
    message = plain(failure.message).strip()
    if failure.type == RUNNER_TYPE:
        return (Raised(message),)
    if phase := _PHASE.match(message):
        message = phase[1]
    if message in _PLACEHOLDERS and failure.text.strip():
        message = ""
    text = plain(failure.text)
    if failure.type == OUTPUT_TYPE:
        return (Raised(f"{message}\n{last_error(text)}".strip()),)
    if _WORKER_CRASH.fullmatch(message):
        return (Raised("worker crashed"),)
    errors = exceptions_in(text)
    if not errors:
        errors = _without_traceback(message, text.strip(), plain(failure.type))
    elif squeezed(message) not in squeezed(" ".join(error.text for error in errors)):
        errors += _left_unsaid(message, errors)
    return tuple(error if _needs_statement(error) else Raised(error.text) for error in map(_tidy, errors))


def _left_unsaid(message: str, errors: list[Raised]) -> list[Raised]:
    """--tb=line cuts the text short, and old pytests copy the whole traceback into the message."""
    said = {squeezed(error.text) for error in errors}
    return [
        error for error in exceptions_in(message) or [Raised(message)] if squeezed(error.text) not in said
    ]


def _without_traceback(message: str, text: str, kind: str) -> list[Raised]:
    if squeezed(text) in squeezed(message):
        if errors := exceptions_in(message):
            return errors
        whole = message
    else:
        whole = text if squeezed(message) in squeezed(text) else f"{message}\n{text}"
    if kind not in whole:
        whole = f"{kind}: {whole}" if whole else kind
    return [Raised(whole or "failed with no message")]


def _tidy(error: Raised) -> Raised:
    text = error.text
    if text.startswith("AssertionError: assert "):  # pytest omits the type only now and then
        text = text.removeprefix("AssertionError: ")
    named = _ONE_LINE_DEF.match(error.statement)
    return Raised(text, error.statement[named.end() :] if named else error.statement)


def _needs_statement(error: Raised) -> bool:
    """Two checks in one test can fail with the same words: `assert False`, or tensors that are not close."""
    text = error.text
    if _REWRITTEN_ASSERT.search(text) or _TYPE_ALONE.fullmatch(text) or _WORDLESS.search(text):
        return True
    return text.startswith(("AssertionError", "Failed: DID NOT")) and bool(
        _CHECK_CALL.search(error.statement)
    )
