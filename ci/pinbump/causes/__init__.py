"""Causes: failures with their noise removed. docs/causes.md says what is kept and what is dropped."""

from pinbump.causes.cause import Cause, beside_old, cause_of, causes_of
from pinbump.causes.excerpts import short_trace
from pinbump.causes.output import last_error

__all__ = ["Cause", "beside_old", "cause_of", "causes_of", "last_error", "short_trace"]
