"""What can be said of one failure before any experiment."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pinbump.causes import cause_of
from pinbump.causes.frames import frames_in
from pinbump.causes.terminal import plain
from pinbump.explain.names import is_announced, name_leads
from pinbump.explain.owners import Owners
from pinbump.explain.script import script_of
from pinbump.explain.suspects import new_check
from pinbump.explain.torches import Torches, compare_link
from pinbump.model.explanation import Caller, Comparison, Explanation
from pinbump.model.outcomes import Failure

_MOST_CALLERS = 4
# The built-in suites import these by name, inside their tests.
_LOADED_MODULE = re.compile(r'(?:load\(|= |: )"([a-z_]+)[."]')
# This check reads the project's own sources, which a script does not have.
_SHIM_CHECK = "pinbump_suites/symbols.py"


class Explainer:
    """For one candidate and its baseline."""

    def __init__(self, torches: Torches, roots: Sequence[Path], sides: Comparison) -> None:
        """`roots` are the project's folders."""
        self.torches = torches
        self.sides = replace(sides, link=compare_link(sides.baseline, sides.candidate))
        self._owners = Owners(torches.new.site, roots)

    def explain(self, failure: Failure, warned: Sequence[str] = ()) -> Explanation:
        """`warned` holds the deprecation warnings of the baseline's job."""
        text = plain(failure.text if failure.text.strip() else failure.message)
        frames = frames_in(text.rstrip().splitlines())
        in_torch = [each for each in frames if self.torches.holds(each.installed_path) and not each.quoted]
        suspect = new_check(self.torches, in_torch, self.sides) if frames[:1] == in_torch[:1] else None
        callers = [caller for frame in frames if (caller := self._owners.caller(frame))]
        own = [caller for caller in callers if not caller.package]
        headline = cause_of(failure).headline if frames[:1] == in_torch[:1] else ""
        return Explanation(
            origin=next(iter(own or callers), None),
            callers=_one_per_file(callers)[:_MOST_CALLERS],
            suspects=(suspect,) if suspect else (),
            comparison=replace(self.sides, frames=len(in_torch)),
            leads=tuple(name_leads(text, self.torches)),
            announced=is_announced(text, headline, self.torches, warned),
        )

    def explain_builtin(self, failure: Failure, nodeid: str) -> Explanation:
        """With a script that runs the test."""
        if _SHIM_CHECK in failure.text.replace("\\", "/"):
            return self.explain(failure)
        script = script_of(nodeid, self.sides.accelerator)
        modules = set(_LOADED_MODULE.findall(script)) - {"torch"}
        if "import pytest" in script:
            modules.add("pytest")
        requirements = sorted(set(map(self._owners.requirement, modules)) - {""})
        return replace(self.explain(failure), script=script, requirements=tuple(requirements))


def _one_per_file(callers: Sequence[Caller]) -> tuple[Caller, ...]:
    nearest: dict[str, Caller] = {}
    for caller in callers:
        nearest.setdefault(caller.file, caller)
    return tuple(nearest.values())
