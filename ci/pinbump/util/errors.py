"""Exit statuses, and the errors that end a command."""

from enum import IntEnum


class Exit(IntEnum):
    PASS = 0
    REGRESSION = 1
    BAD_INPUT = 2
    INCONCLUSIVE = 3
    INTERRUPTED = 130


class PinbumpError(Exception):
    """Ends the command with a message and no traceback."""

    status = Exit.INCONCLUSIVE


class InputError(PinbumpError):
    """The user's file or argument is wrong. The message names the place, the cause and the mend."""

    status = Exit.BAD_INPUT
