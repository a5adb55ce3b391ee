"""Finding a repository's torch pins and editing them where they are. No network.

files → source → syntaxes, context → dates, indexes, variants → findings → Survey → plan → Edits
"""

from pinbump.pins.edits import Edits, apply
from pinbump.pins.model import Drift, Pin
from pinbump.pins.plan import Move, plan_edits
from pinbump.pins.settings import PinSettings, read_settings, settings_in
from pinbump.pins.survey import Survey, scan

__all__ = [
    "Drift",
    "Edits",
    "Move",
    "Pin",
    "PinSettings",
    "Survey",
    "apply",
    "plan_edits",
    "read_settings",
    "scan",
    "settings_in",
]
