"""Finding a repository's torch pins and editing them where they are. No network.

files → source → syntaxes, context → dates, indexes, variants → findings → Survey → plan → Edits
"""

from pinbump.pins.edits import Edits, apply
from pinbump.pins.mentions import Drift, Pin
from pinbump.pins.moves import Move, plan_edits
from pinbump.pins.survey import Survey, scan

__all__ = [
    "Drift",
    "Edits",
    "Move",
    "Pin",
    "Survey",
    "apply",
    "plan_edits",
    "scan",
]
