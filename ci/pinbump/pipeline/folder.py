"""The folder that holds a run: its plan, each cell's files, and the reports."""

import contextlib
import itertools
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, timezone
from pathlib import Path

import filelock

from pinbump.evidence.calls import scripts
from pinbump.jobs.junit import render_junit
from pinbump.locks.lock import LOCK_FILE, Lock
from pinbump.model.results import RESULT_FILE, RUN_FILE, CellResult, JobResult, Run
from pinbump.model.triage import Triage
from pinbump.project.layout import reports_folder
from pinbump.report.bug_report import bug_reports
from pinbump.report.html import render_html
from pinbump.report.markdown import render_markdown
from pinbump.util import git, outputs, storage
from pinbump.util.errors import InputError
from pinbump.util.outputs import LATEST

TRIAGE_FILE = "triage.json"
RESUME_FILE = "resume.json"


def today() -> date:
    return datetime.now(timezone.utc).date()


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="microseconds")


def shown_path(path: Path) -> str:
    """Short where it can be, so that a report holds no more of this machine than it must."""
    inside = path.resolve().is_relative_to(Path.cwd().resolve())
    return Path(os.path.relpath(path.resolve())).as_posix() if inside else str(path)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def at(cls, path: Path, files: Iterable[str] = outputs.RUN_FILES) -> "RunFolder":
        """Raises InputError if one of the files that are to be written there is the user's."""
        outputs.refuse_to_replace(path, files)
        try:
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{path} cannot be the output folder: {error.strerror}.") from None
        return cls(path.resolve())

    @classmethod
    def fresh(cls, project: Path, *, for_report: bool = True) -> "RunFolder":
        """A new folder under reports/. reports/latest then leads to it, unless that would hide a report."""
        reports = reports_folder(project)
        if not reports.exists():
            storage.write_text(cls.at(reports, ()).path / ".gitignore", outputs.IGNORE_LATEST)
        reports, stamp = cls.at(reports, ()).path, f"{datetime.now(timezone.utc):%Y%m%d-%H%M%S}"
        for number in itertools.count(1):
            with contextlib.suppress(FileExistsError):
                (path := reports / (stamp if number == 1 else f"{stamp}-{number}")).mkdir()
                break
        storage.write_text(path / ".gitignore", outputs.IGNORE_ALL)
        if for_report or not (reports / LATEST / TRIAGE_FILE).is_file():
            _link(reports / LATEST, path)
        return cls(path)

    @classmethod
    def in_reports(cls, project: Path, name: str, files: Iterable[str]) -> "RunFolder":
        """A folder of this name under reports/, which leaves reports/latest as it is."""
        folder = cls.at(reports_folder(project) / name, files)
        if not any(folder.path.iterdir()):
            storage.write_text(folder.path / ".gitignore", outputs.IGNORE_ALL)
        return folder

    def cell(self, cell_id: str) -> Path:
        return self.path / "cells" / cell_id

    def log(self, cell_id: str, name: str) -> Path:
        return self.cell(cell_id) / "logs" / f"{name}.log"

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Two runs in one folder would each report the other's results."""
        path = storage.cache_folder() / "running" / f"{storage.short_hash(str(self.path))}.lock"
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(path).acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(
                f"another run is writing to {self.path}. Wait for it, or name another --out."
            ) from None
        with held:
            yield

    def clear_reports(self) -> None:
        outputs.remove_outputs(self.path, outputs.REPORT_FILES)

    def clear(self, cell_ids: Iterable[str]) -> None:
        """What an earlier run left here must not be taken for this one's."""
        self.clear_reports()
        outputs.remove_outputs(self.path, [RESUME_FILE])
        for cell_id in cell_ids:
            outputs.remove_outputs(self.path, (f"cells/{cell_id}/{name}" for name in outputs.IN_A_CELL))

    def stored_cells(self) -> list[str]:
        return sorted(path.parent.name for path in self.path.glob(f"cells/*/{RESULT_FILE}"))

    def write_run(self, run: Run) -> None:
        storage.write_text(self.path / RUN_FILE, storage.to_json(run))

    def read_run(self) -> Run:
        if not (self.path / RUN_FILE).is_file():
            raise InputError(f"{self.path} is not the folder of a run: it has no {RUN_FILE}.")
        return storage.read_json(self.path / RUN_FILE, Run)

    def write_result(self, result: CellResult) -> None:
        storage.write_text(self.cell(result.cell.id) / RESULT_FILE, storage.to_json(result, compact=True))

    def read_result(self, cell_id: str) -> CellResult | None:
        with contextlib.suppress(storage.UnreadableFile):
            return storage.read_json(self.cell(cell_id) / RESULT_FILE, CellResult)
        return None

    def write_log(self, cell_id: str, name: str, line: str) -> None:
        storage.write_text(self.log(cell_id, name), f"{line}\n")

    def write_junit(self, cell_id: str, job: JobResult) -> None:
        storage.write_text(
            self.cell(cell_id) / "junit" / f"{job.suite}.xml", render_junit(job.suite, job.tests)
        )

    def write_lock(self, cell_id: str, lock: Lock, project: Path) -> None:
        lock.write(self.cell(cell_id) / LOCK_FILE, project)

    def read_lock(self, cell_id: str) -> Lock | None:
        path = self.cell(cell_id) / LOCK_FILE
        return Lock.read(path) if path.exists() else None

    def write_reports(self, triage: Triage) -> None:
        self.clear_reports()
        for name, text in (bug_reports(triage) | scripts(triage)).items():
            storage.write_text(self.path / name, text)
        storage.write_text(self.path / "triage.md", render_markdown(triage))
        storage.write_text(self.path / "triage.html", render_html(triage))
        storage.write_text(self.path / TRIAGE_FILE, storage.to_json(triage))


def _link(link: Path, target: Path) -> None:
    if os.path.lexists(link) and (not outputs.is_output(link) or git.listed_files(link.parent, LATEST)):
        return  # it is the user's
    with contextlib.suppress(OSError):
        link.unlink(missing_ok=True)
        if sys.platform == "win32":
            import _winapi

            _winapi.CreateJunction(str(target), str(link))  # unlike a symlink, it needs no privilege
        else:
            link.symlink_to(target.name, target_is_directory=True)
