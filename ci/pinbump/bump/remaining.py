"""What a bump leaves for its user to do. It is read off the files as they end up."""

from collections.abc import Iterator
from pathlib import Path

from packaging.version import Version

from pinbump.bump.lock_tools import holds_torch
from pinbump.bump.preparing import PreparedBump
from pinbump.bump.proposal import Proposal
from pinbump.bump.starting_point import StartingPoint
from pinbump.formats.declared import requirement_name
from pinbump.matrix.install_steps import parse_step
from pinbump.matrix.moved import overtaken_candidates
from pinbump.pins import Edits, Survey
from pinbump.pins.edits import LeftAlone
from pinbump.pins.mentions import agree
from pinbump.pins.text_file import TextFile, read_text_file
from pinbump.util.text import one_line

_LONGEST = 900


class Remaining:
    """Make it before anything is written: it remembers the listed lines, to see which a command has fixed."""

    def __init__(self, today: StartingPoint, proposal: Proposal, edits: Edits) -> None:
        self._today, self._proposal, self._edits = today, proposal, edits
        self._locks = _lock_files(today.survey)
        self._lines: dict[str, list[str]] = {}
        for file in {each.file for each in edits.left_alone}:
            if file in edits.files:
                self._lines[file] = TextFile(file, edits.new_text(file)).lines
            else:
                self._lines[file] = _lines_of(edits.root, file) or []

    def listed(self, prepared: PreparedBump, folder: Path | None) -> list[str]:
        """`folder` has the files after the bump. It is None if only the edits will change them."""
        lines = []
        for file, command in prepared.left_to_run.items():
            if not self._is_current(file, folder) or self._proposal.move.others:
                lines.append(f"{file}: {command}")
        for each in self._edits.left_alone:
            if each.file not in prepared.left_to_run and not self._is_fixed(each, folder):
                lines.append(f"{each.file}:{each.line}: {each.reason}")
        lines += self._still_locked(folder)
        lines += self._in_the_matrix()
        return [one_line(line, _LONGEST) for line in lines]

    def _still_locked(self, folder: Path | None) -> Iterator[str]:
        """A lock can hold one torch for each platform or group, and its tool may have moved only some."""
        new = self._proposal.new.torch
        old_versions = self._today.survey.versions_left_behind("torch", Version(new))
        for lock in sorted(self._locks):
            if folder is None or not self._is_current(lock, folder):
                continue
            for old in sorted(old_versions):
                if not agree(old, new) and holds_torch(folder, lock, old):
                    yield f"{lock}: beside {new}, it still holds torch {old} for some platform or group"

    def _is_current(self, lock: str, folder: Path | None) -> bool:
        return folder is not None and holds_torch(folder, lock, self._proposal.new.torch)

    def _is_fixed(self, entry: LeftAlone, folder: Path | None) -> bool:
        if entry.file in self._locks and self._is_current(entry.file, folder):
            return True
        before = self._lines[entry.file]
        if folder is None or entry.file in self._locks or entry.line > len(before):
            return False
        if not (folder / entry.file).exists():
            return True
        now = _lines_of(folder, entry.file)
        return now is not None and before[entry.line - 1] not in now

    def _in_the_matrix(self) -> Iterator[str]:
        matrix, proposal, edits = self._today.matrix, self._proposal, self._edits
        mentioned = {each.package for each in edits.changes} | {each.package for each in edits.left_alone}
        for name, decision in proposal.decisions.items():
            if name not in mentioned and (decision.moves or decision.doubt):
                moves = f"{name} has to move to {decision.after.version}: change it by hand"
                yield f"`companions` in the matrix: {decision.doubt or moves}"
        for name, version in proposal.move.others.items():
            if name not in mentioned:
                yield f"the candidate has {name} {version}, but no pin of it was moved"
        moved = {*proposal.move.others, *proposal.move.companions}
        for step in proposal.new.install:
            moves_a_pin = any(requirement_name(line) in moved for line in parse_step(step).requirements)
            if not moves_a_pin and step not in matrix.cells[0].pin.install:
                yield f"the candidate also installs `{step}`, which the matrix's baseline does not"
        overtaken = overtaken_candidates(matrix, proposal.new)
        if overtaken and matrix.path.exists():
            yield (
                f"{matrix.path.name}: its baseline is now {proposal.new.torch}, so the candidate "
                f"{', '.join(overtaken)} asks nothing. Name a later torch under `candidates`, or `latest`"
            )


def _lock_files(survey: Survey) -> set[str]:
    return {mention.file for mention in survey.mentions if mention.role == "lock"}


def _lines_of(folder: Path, file: str) -> list[str] | None:
    try:
        source = read_text_file(folder, file)
    except OSError:
        return None
    return source.lines if source else None
