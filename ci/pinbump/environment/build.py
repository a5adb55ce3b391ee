"""Building a cell's environment, or reusing it while its lock is unchanged."""

import contextlib
import re
import shutil
import tempfile
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import filelock
from packaging.version import Version

from pinbump.environment.audit import Audit, metadata_folders
from pinbump.environment.built import Environment, python_of
from pinbump.environment.bytecode import bytecode_folder, forget_bytecode, prepare_bytecode
from pinbump.environment.checkout import Checkout
from pinbump.environment.failure import SetupFailed
from pinbump.environment.installing import NIGHTLY_CACHE, Installer
from pinbump.environment.lock import Lock, downloads_of, sha256_of
from pinbump.environment.locking import Locker
from pinbump.environment.probe import probe
from pinbump.environment.uv import Uv
from pinbump.model.cells import Cell, Companion
from pinbump.model.results import Installed
from pinbump.model.specs import CellSpec
from pinbump.util import storage
from pinbump.util.process import Log
from pinbump.util.text import megabytes
from pinbump.wheels.family import Family, Lacking, Wheel
from pinbump.wheels.http import Outage
from pinbump.wheels.index_reader import IndexReader
from pinbump.wheels.targets import WheelTarget

# Compiled against one torch build. PyPI's wheel, pulled in by another package, would not load.
_BOUND_TO_TORCH = ("torchvision", "torchaudio")
STATE_FILE = "ready.json"
_UNPACKED_FACTOR = 2
_TORCH_BYTES = 1e9  # unpacked; index pages do not give its size
_INSTALLING = threading.Lock()  # two installs at once would both download what they share


@dataclass(frozen=True)
class _State:
    """Written only once an environment is whole and has passed its probe."""

    python: str
    packages: dict[str, str]
    torch: str
    settings: str
    code: str
    contents: str


def cell_folder(project: Path, cell: Cell) -> Path:
    name = re.sub(r"[^\w.-]", "_", project.name[:30], flags=re.ASCII)  # Inductor splits paths at spaces
    return storage.cache_folder() / "envs" / f"{name}-{storage.short_hash(str(project))}" / cell.id


def lock_of(folder: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(folder.with_name(f"{folder.name}.lock"))


@contextlib.contextmanager
def claim(folder: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    """Keep other runs out of an environment while it is built and used."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = lock_of(folder)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        on_wait()
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def contents_of(venv: Path) -> str:
    """Changes when anything is installed into the environment or removed from it."""
    records = (folder / "RECORD" for folder in metadata_folders(venv))
    return storage.short_hash(" ".join(f"{r.parent.name}:{r.stat().st_size}" for r in records if r.is_file()))


def torch_stamp(environment: Environment) -> list[tuple[str, int]]:
    """Changes if a test reinstalls any of the torch family."""
    held = {entry.name for entry in environment.lock.held}
    return [(folder.name, folder.stat().st_mtime_ns) for folder in metadata_folders(environment.venv, held)]


@dataclass
class Builder:
    """Sets up one cell. Every method raises SetupFailed, and the caller holds the folder's claim."""

    spec: CellSpec
    reader: IndexReader
    log: Log
    outputs: Collection[Path] = ()  # folders inside the project that are not its code
    say: Callable[[str], None] = lambda doing: None
    warn: Callable[[str], None] = lambda warning: None
    folder: Path = field(init=False)

    def __post_init__(self) -> None:
        self.cell = self.spec.cell
        self.folder = cell_folder(self.spec.project, self.cell)
        self._venv, self._build_folder = self.folder / "venv", self.folder / "build"
        self._env = self.spec.env
        self._checkout = Checkout.for_cell(self.spec, self._build_folder)

    def lock(
        self, wheels: tuple[Wheel, ...], preferred: Mapping[str, str], platform: Collection[str] = ()
    ) -> Lock:
        """`platform` holds uv's options for resolving for another machine."""
        self.say("resolving packages")
        with self._working() as scratch:
            self._checkout.refresh(self.outputs)
            uv, target = self._uv(), WheelTarget.of(self.cell)
            python = list(platform) or ["--python", uv.find_python(self.cell.python)]
            locker = Locker(uv, self.spec, target, self._checkout, scratch, python, preferred, self._stage)
            lock = locker.lock(wheels)
            more = self._with_bound_packages(lock, wheels, preferred)
            return locker.lock(more) if more else lock

    def build(self, lock: Lock) -> Environment:
        with self._working() as scratch:
            before = self._state()
            now = self._state_for(lock)
            reason = _reason_to_rebuild(before, now)
            (self.folder / STATE_FILE).unlink(missing_ok=True)
            if reason:
                self.say(f"installing ({reason})")
                self.log.write(f"# building the environment: {reason}")
                self._create(lock, scratch)
            else:
                self.log.write("# reusing the environment: its lock is unchanged")
                code = self._refresh_checkout(lock)
                if not self._checkout.copies or not before or before.code != code:
                    self._installer(scratch).rebuild_local(lock)
                    forget_bytecode(self._venv, {e.name for e in lock.rest if e.directory})
            self.say("probing torch")
            prepare_bytecode(self._venv)
            environment = Environment(self.cell, self.folder, self._checkout.workdir, lock, self._env)
            audit = Audit(self._venv, WheelTarget.of(self.cell))
            facts = probe(environment, audit.versions, scratch, self.log)
            state = replace(now, code=self._refresh_checkout(lock), contents=contents_of(self._venv))
            storage.write_text(self.folder / STATE_FILE, storage.to_json(state))
            torch = lock.entry("torch")
            overridden = tuple(
                map(self.log.redact, audit.overridden(self.spec.install, lock, self._checkout))
            )
            installed = Installed(
                lock.versions["torch"],
                sha256_of(torch),
                facts["git_version"],
                audit.versions,
                overridden,
                not reason,
            )
            return replace(environment, installed=installed)

    @contextlib.contextmanager
    def _working(self) -> Iterator[Path]:
        try:
            with tempfile.TemporaryDirectory(prefix="pinbump-") as scratch:
                yield Path(scratch).resolve()
        except (Outage, OSError) as error:
            raise SetupFailed(self.log.redact(str(error))) from error

    def _uv(self) -> Uv:
        return Uv(self.reader, self.log, self._checkout.workdir, self._env)

    def _installer(self, scratch: Path) -> Installer:
        return Installer(self._uv(), python_of(self._venv), self._checkout, scratch, self._build_folder)

    def _refresh_checkout(self, lock: Lock) -> str:
        code = self._checkout.refresh(self.outputs)
        self._checkout.loosen_build_pins(self.spec.install, [entry.name for entry in lock.held])
        return code

    def _state(self) -> _State | None:
        try:
            return storage.read_json(self.folder / STATE_FILE, _State)
        except storage.UnreadableFile:
            return None

    def _state_for(self, lock: Lock) -> _State:
        python = Path(self._uv().find_python(self.cell.python)).resolve()
        return _State(
            python=f"{python} {python.stat().st_mtime_ns}",
            packages=lock.digests(),
            torch=sha256_of(lock.entry("torch")),
            settings=storage.short_hash(f"{sorted(self._env.items())} {self._checkout.copies}"),
            code="",
            contents=contents_of(self._venv) if python_of(self._venv).exists() else "",
        )

    def _create(self, lock: Lock, scratch: Path) -> None:
        (self.folder / STATE_FILE).unlink(missing_ok=True)
        self._warn_of_disk(lock)
        for old in (path for path in self.folder.glob("*") if path.name != NIGHTLY_CACHE):
            shutil.rmtree(old) if old.is_dir() else old.unlink()
        shutil.rmtree(bytecode_folder(self.folder), ignore_errors=True)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._refresh_checkout(lock)
        uv = self._uv()
        uv.run(
            "creating the environment",
            ["venv", "--no-project", "--python", uv.find_python(self.cell.python), self._venv],
        )
        with _INSTALLING:
            self._installer(scratch).install(lock)

    def _warn_of_disk(self, lock: Lock) -> None:
        """Only a warning, since uv does not say which of the wheels its cache already holds."""
        sizes = (file.size or 0 for entry in lock.rest for file in downloads_of(entry)[:1])
        needed = sum(sizes) * _UNPACKED_FACTOR + _TORCH_BYTES
        if (free := shutil.disk_usage(self.folder.parent).free) < needed:
            self.warn(f"it may need {megabytes(needed)} of disk, and {megabytes(free)} are free")

    def _stage(self, partial: Lock) -> Path:
        before, now = self._state(), self._state_for(partial)
        if (
            not before
            or not now.packages.items() <= before.packages.items()
            or now.contents != before.contents
        ):
            with self._working() as scratch:
                self._create(partial, scratch)
        return python_of(self._venv)

    def _with_bound_packages(
        self, lock: Lock, wheels: tuple[Wheel, ...], preferred: Mapping[str, str]
    ) -> tuple[Wheel, ...]:
        """The family again, if the lock shows a package that should have been listed as a companion."""
        found = {str(e.name): str(e.version) for e in lock.rest if e.name in _BOUND_TO_TORCH and e.wheels}
        if not found:
            return ()
        pin = replace(self.cell.pin, companions=(*self.cell.pin.companions, *map(Companion, found)))
        kept = {**found, **preferred, **{wheel.name: wheel.version for wheel in wheels}}
        try:
            family = Family(self.reader, self.spec.project, pin, WheelTarget.of(self.cell))
            return family.wheels(Version(Version(wheels[0].version).public), kept)
        except Lacking as lacking:
            self.log.write(f"# {', '.join(found)} stays PyPI's: {lacking}")
            return ()


def _reason_to_rebuild(before: _State | None, now: _State) -> str:
    if not before:
        return "no finished environment yet"
    changed = sorted({name for name, _ in before.packages.items() ^ now.packages.items()})
    reasons = {
        "the torch wheel has changed": before.torch != now.torch,
        f"{', '.join(changed[:5])} changed": bool(changed),
        "the interpreter has changed": before.python != now.python,
        "the cell's settings have changed": before.settings != now.settings,
        "something was installed into it or removed": before.contents != now.contents,
    }
    return next((reason for reason, holds in reasons.items() if holds), "")
