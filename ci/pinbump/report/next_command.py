"""What to type after a run or a check. An inconclusive report has its own next step."""

import shlex

from pinbump.model.results import State
from pinbump.model.specs import Request
from pinbump.model.triage import Triage, Verdict
from pinbump.report.words import places_of


def next_command(triage: Triage, request: Request) -> str:
    options = (
        ["--matrix", str(request.matrix)] if request.matrix.resolve() != Request.matrix.resolve() else []
    )
    options += ["--profile", request.profile] if request.profile else []

    def typed(*words: str) -> str:
        takes_command = request.command and words[0] in ("run", "bump") and "--failed" not in words
        command = ["--", *request.command] if takes_command else []
        return f"`{shlex.join(['pinbump', *words, *options, *command])}`"

    tested = {row.installed.torch for row in triage.grid if row.installed and row.role == "candidate"}
    version = tested.pop().partition("+")[0] if len(tested) == 1 else "VERSION"
    # These say which torches to compare only where the user did, since a matrix's may be of any channel.
    torches = [request.version] if request.version else []
    torches += ["--baseline", request.baseline] if request.baseline else []
    if triage.verdict is Verdict.PASS:
        if set(triage.suites) <= set(triage.checks):
            return f"test the bump with {typed('run', *torches)}"
        if triage.partial:
            return "finish with a whole `pinbump run`"
        if request.lacks_pin:
            return f"use torch {version}. The project pins no torch, so there is nothing to edit"
        return f"move the pin with {typed('bump', version, '--write')}"
    causes = [group for group in triage.causes if group.effect is Verdict.REGRESSION]
    if any(places_of(triage, group) for group in causes):
        return f"{typed('check', *torches, '--fix')} makes the edits that are safe, and lists the rest"
    problems = [problem for problem in triage.problems if problem.effect is Verdict.REGRESSION]
    if any(problem.state is State.SETUP_FAILED for problem in problems):
        return f"change the requirement or the build that failed, then {typed('run', *torches)}"
    if causes and set(triage.suites) <= set(triage.checks):
        return f"make the changes above, then {typed('check', *torches)}"
    if causes or problems:
        return f"edit your code, then run what failed with {typed('run', '--failed')}"
    accept = "adapt your code and run again, or accept the change under `known` in matrix.yaml"
    if any(each.blocks and each.data.get("script") for each in triage.observations):
        return f"{accept}. {typed('bisect')} finds the release that made it"
    return accept
