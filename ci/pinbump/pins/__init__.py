"""Finding a repository's torch pins and editing them where they are. No network.

files → source → syntaxes, context → dates, indexes, variants → findings → Survey → plan → Edits
"""

from pinbump.pins.edits import Change, Edits, LeftAlone, apply
from pinbump.pins.model import Drift, Kind, Notice, Pin, Role
from pinbump.pins.plan import Move, plan_edits
from pinbump.pins.settings import PinSettings, read_settings, settings_in
from pinbump.pins.survey import Survey, scan

__all__ = [
    "Change",
    "Drift",
    "Edits",
    "Kind",
    "LeftAlone",
    "Move",
    "Notice",
    "Pin",
    "PinSettings",
    "Role",
    "Survey",
    "apply",
    "plan_edits",
    "read_settings",
    "scan",
    "settings_in",
]
