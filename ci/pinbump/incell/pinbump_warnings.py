"""Writes down each warning that a process gives, with its stack. What the process shows stays the same."""

from __future__ import annotations

import os
import sys
import warnings

from pinbump_start import note, place_of, quietly

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

_DEPRECATIONS = (DeprecationWarning, PendingDeprecationWarning, FutureWarning)
_HIDDEN_BY_PYTHON = [("ignore", None, each, None, 0) for each in _DEPRECATIONS[:2]]
_MOST_TEXTS, _MOST_PLACES = 1000, 50  # of one process, and of one text
_DIGITS = dict.fromkeys(map(ord, "0123456789"))
_OURS = __file__.rpartition(os.sep)[0] + os.sep + "pinbump_"


class _Watcher:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._seen: dict[str, set[object]] = {}
        self._times: dict[object, int] = {}
        # Python drops these warnings before anyone sees them. Now it is `show` that drops them.
        self._stand_ins = []
        filters: Any = warnings.filters
        for place, entry in enumerate(filters):
            if entry in _HIDDEN_BY_PYTHON and not sys.warnoptions:
                filters[place] = ("module", *entry[1:])
                self._stand_ins.append(filters[place])
        self._show = vars(warnings)["_showwarnmsg"]

    def show(self, warning: warnings.WarningMessage) -> None:
        quietly(self._note, warning)
        if not quietly(self._is_hidden, warning):
            self._show(warning)

    def _note(self, warning: warnings.WarningMessage) -> None:
        text = f"{warning.category.__name__}: {str(warning.message)[:2000]}"
        is_deprecation = issubclass(warning.category, _DEPRECATIONS) or "deprecat" in text.lower()
        shape = text.translate(_DIGITS)  # or a warning that counts the steps would use up the limit
        if issubclass(warning.category, ResourceWarning) or len(self._seen) > _MOST_TEXTS:
            return
        test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]
        source = (shape, warning.filename, warning.lineno, test)
        self._times[source] = self._times.get(source, 0) + 1
        if self._times[source] > _MOST_PLACES:  # a loop must not pay for a stack in every turn
            return
        stack = tuple(place_of(each.f_code.co_filename, each.f_lineno) for each in _frames()[:100])
        seen = self._seen.setdefault(shape, set())
        if len(seen) < _MOST_PLACES and (text, stack) not in seen:
            seen.add((text, stack))
            note(self._folder, (text, is_deprecation, test, stack))

    def _is_hidden(self, warning: warnings.WarningMessage) -> bool:
        """Whether the first filter that matches is one that stands in for Python's own."""
        if not issubclass(warning.category, _DEPRECATIONS[:2]):
            return False
        modules = [each.f_globals for each in _frames() if each.f_code.co_filename == warning.filename]
        module = modules[0].get("__name__", "") if modules else ""
        for entry in warnings.filters:
            _, text, category, name, line = entry
            matches = _matches(text, str(warning.message)) and _matches(name, module)
            if matches and issubclass(warning.category, category) and line in (0, warning.lineno):
                return any(entry is each for each in self._stand_ins)
        return False


def _frames() -> list[FrameType]:
    """The stack without pinbump's own frames, the innermost first."""
    frames = []
    frame: FrameType | None = sys._getframe()
    while frame:
        if not frame.f_code.co_filename.startswith(_OURS):
            frames.append(frame)
        frame = frame.f_back
    return frames


def _matches(pattern: Any, text: str) -> bool:
    return pattern is None or (pattern == text if isinstance(pattern, str) else bool(pattern.match(text)))


def start(folder: str) -> None:
    # Every warning that passes the filters comes here, from C++ too, and also while pytest records them.
    vars(warnings)["_showwarnmsg"] = _Watcher(folder).show
