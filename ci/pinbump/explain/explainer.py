"""The explanation of one failure."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pinbump.causes.frames import frames_in
from pinbump.causes.terminal import plain
from pinbump.explain.names import name_leads
from pinbump.explain.owners import Owners
from pinbump.explain.script import script_of
from pinbump.explain.suspects import TorchComparison
from pinbump.explain.torches import TorchSource, compare_link, line_link
from pinbump.model.explanation import Caller, Comparison, Explanation
from pinbump.model.outcomes import Failure

_MOST_CALLERS = 4
# The built-in suites import these by name, inside their tests.
_LOADED_MODULE = re.compile(r'(?:load\(|= |: )"([a-z_]+)[."]')
# This check reads the project's own sources, which a script does not have.
_SHIM_CHECK = "pinbump_suites/symbols.py"


class Explainer:
    """For one candidate and its baseline."""

    def __init__(self, old_site: Path, new_site: Path, roots: Sequence[Path], sides: Comparison) -> None:
        """The sites are the two site-packages folders, and `roots` are the project's."""
        self._old, self._new = TorchSource(old_site), TorchSource(new_site)
        self._comparison = TorchComparison(self._old, self._new)
        self._owners = Owners(new_site, roots)
        self._sides = replace(sides, link=compare_link(sides.baseline, sides.candidate))

    def explain(self, failure: Failure) -> Explanation:
        text = plain(failure.text if failure.text.strip() else failure.message)
        frames = frames_in(text.rstrip().splitlines())
        in_torch = [frame for frame in frames if frame.in_torch and not frame.quoted]
        suspects, uncompared = self._comparison.suspects(in_torch)
        callers = [caller for frame in frames if (caller := self._owners.caller(frame))]
        own = [caller for caller in callers if not caller.package]
        return Explanation(
            origin=next(iter(own or callers), None),
            callers=_one_per_file(callers)[:_MOST_CALLERS],
            suspects=tuple(
                replace(each, link=line_link(self._sides.candidate, each.file, each.line))
                for each in suspects
            ),
            comparison=replace(self._sides, frames=len(in_torch), uncompared=uncompared),
            leads=tuple(name_leads(text, self._old, self._new)),
        )

    def explain_builtin(self, failure: Failure, nodeid: str) -> Explanation:
        """With a script that runs the test."""
        if _SHIM_CHECK in failure.text.replace("\\", "/"):
            return self.explain(failure)
        script = script_of(nodeid, self._sides.accelerator)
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
