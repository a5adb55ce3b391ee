"""Finding the mentions of a repository's torch pin, and editing them where they are. No network.

files → text_file → syntaxes, surroundings → dates, variants, ranges, indexes → drift → Survey
Survey → moves, others, conditions, pythons, left_alone, leftovers → Edits → rewrites
"""

from pinbump.pins.edits import Edits
from pinbump.pins.mentions import Drift, Mention
from pinbump.pins.moves import Move, plan_edits
from pinbump.pins.survey import Survey, scan

__all__ = [
    "Drift",
    "Edits",
    "Mention",
    "Move",
    "Survey",
    "plan_edits",
    "scan",
]
