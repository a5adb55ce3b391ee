"""Causes: failures with their noise removed. In doubt a rule keeps the text, as a wrong merge hides a break.

A new rule needs a row of NOISE in tests/unit/causes/test_causes.py, and one of SIGNAL for what stays apart.
"""

from pinbump.causes.cause import Cause, beside_old, cause_of, causes_of
from pinbump.causes.excerpts import short_trace
from pinbump.causes.output import last_error

__all__ = ["Cause", "beside_old", "cause_of", "causes_of", "last_error", "short_trace"]
