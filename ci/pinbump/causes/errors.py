"""Choose the parts of a failure that say what went wrong, whichever runner wrote it."""

import re

from pinbump.causes.output import last_error
from pinbump.causes.terminal import plain, squeezed
from pinbump.causes.tracebacks import Raised, exceptions_in
from pinbump.model.outcomes import OUTPUT_TYPE, RUNNER_TYPE, Failure

_PHASE = re.compile(r'failed on (?:setup|teardown) with "')
_SHORTENED = re.compile(r'(?:\.\.\.)?\n\[[^\n\]]{1,40}; full report in element text\]"?$')
_PLACEHOLDERS = ("collection failure", "test setup failure", "test teardown failure", "internal error")
_ONLY_GOOGLETEST = re.compile(r"^Note: Google Test filter = ([\w/]+\.[\w/]+)$", re.M)
_WORKER_CRASH = re.compile(r"worker '?\w+'? crashed while running\b.*")


def errors_of(failure: Failure) -> tuple[Raised, ...]:
    """At least one error, and a chain's root first."""
    if failure.type == RUNNER_TYPE:
        return (Raised(plain(failure.message).strip()),)
    text = plain(failure.text)
    message = _own_words(plain(failure.message).strip(), text)
    if failure.type == OUTPUT_TYPE:
        if only := _ONLY_GOOGLETEST.search(text):
            text = text.replace(only[1], "<test>")
        return (Raised(f"{message}\n{last_error(text)}".strip()),)
    if _WORKER_CRASH.fullmatch(message or text.strip()):
        return (Raised("worker crashed"),)
    errors = exceptions_in(text)
    if not errors:
        errors = _without_traceback(message, text.strip(), plain(failure.type))
    elif squeezed(message) not in squeezed(" ".join(error.text for error in errors)):
        errors += _left_unsaid(message, errors)
    # pytest names the type of a failed assert only now and then.
    return tuple(
        error._replace(text=error.text.removeprefix("AssertionError: "))
        if error.text.startswith("AssertionError: assert ")
        else error
        for error in errors
    )


def _own_words(message: str, text: str) -> str:
    """The message without what pytest wraps around it."""
    if text.strip():
        message = "" if message in _PLACEHOLDERS else _SHORTENED.sub("", message)
    if phase := _PHASE.match(message):
        message = message[phase.end() :].removesuffix('"')
    return message


def _left_unsaid(message: str, errors: list[Raised]) -> list[Raised]:
    """--tb=line cuts the text short, and old pytests copy the whole traceback into the message."""
    said = {squeezed(error.text) for error in errors}
    told = exceptions_in(message) or [Raised(message)]
    if any(squeezed(message).endswith(f" E {words}") for words in said):
        return []
    return [error for error in told if squeezed(error.text) not in said]


def _without_traceback(message: str, text: str, kind: str) -> list[Raised]:
    if squeezed(text) in squeezed(message):
        if errors := exceptions_in(message):
            return errors
        whole = message
    else:
        whole = text if squeezed(message) in squeezed(text) else f"{message}\n{text}"
    if kind not in whole:
        whole = f"{kind}: {whole}" if whole else kind
    return [Raised(whole)]
