"""Building a cell's environment, or reusing it while its lock is unchanged."""

import contextlib
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.version import Version

from pinbump.environment.audit import Audit, metadata_folders
from pinbump.environment.built import Environment, python_of, telling_variables
from pinbump.environment.installing import NIGHTLY_CACHE, START_HOOK, Installer, install_start_hook
from pinbump.environment.places import cell_folder, copies_folder, is_too_deep
from pinbump.environment.probe import probe_unless_unchanged
from pinbump.environment.protection import private_link_mode, protected, uses_overlays
from pinbump.environment.setup_steps import Steps
from pinbump.environment.state import (
    STATE_FILE,
    EnvironmentState,
    files_in,
    packages_in,
    reason_to_rebuild,
    torch_stamp,
)
from pinbump.locks.lock import Lock, downloads_of, is_prebuilt, notes_of, sha256_of
from pinbump.locks.locking import Locker
from pinbump.locks.sources import Sources
from pinbump.locks.uv import Uv, find_python
from pinbump.model.cells import Companion
from pinbump.model.companions import BOUND_TO_TORCH
from pinbump.model.results import Installed, SetupFailed
from pinbump.model.specs import CellSpec, fingerprint
from pinbump.project.checkout import Checkout
from pinbump.project.snapshot import ProjectFiles
from pinbump.util import storage
from pinbump.util.bytecode import bytecode_folder, forget_all_if_disk_is_full, forget_packages
from pinbump.util.platforms import find_compiler
from pinbump.util.process import Log
from pinbump.util.text import megabytes
from pinbump.wheels.family import Family, Lacking, Wheel
from pinbump.wheels.http import Outage
from pinbump.wheels.index_reader import IndexReader
from pinbump.wheels.targets import WheelTarget

_UNPACKED_FACTOR = 2
_TORCH_BYTES = 1e9  # unpacked; index pages do not give its size
_INSTALLING = threading.Lock()  # two installs at once would both download what they share


@dataclass
class Builder:
    """Sets up one cell. Every method raises SetupFailed, and the caller holds the folder's claim."""

    spec: CellSpec
    reader: IndexReader
    log: Log
    files: ProjectFiles
    say: Callable[[str, str], None] = lambda doing, detail: None
    warn: Callable[[str], None] = lambda warning: None
    folder: Path = field(init=False)

    def __post_init__(self) -> None:
        self.cell = self.spec.cell
        self.folder = cell_folder(self.spec.project, self.cell)
        self._venv, self._build_folder = self.folder / "venv", self.folder / "build"
        self._env = self.spec.env
        self._sources = Sources.of_cell(self.reader.access, self.spec)
        self.checkout = Checkout.for_cell(self.spec, copies_folder(self.folder))

    def lock(
        self, wheels: tuple[Wheel, ...], preferred: Mapping[str, str], platform: Collection[str] = ()
    ) -> Lock:
        """`platform` holds uv's options for resolving for another machine."""
        self.say("resolving packages", "")
        with self._working() as scratch:
            self.checkout.update(self.files.originals)
            uv, target = self._uv(), WheelTarget.of(self.cell)
            python = list(platform) or ["--python", find_python(self.cell.python)]
            locker = Locker(uv, self.spec, target, self.checkout, scratch, python, preferred, self._stage)
            lock = locker.lock(wheels)
            more = self._with_bound_packages(lock, wheels, preferred)
            return locker.lock(more) if more else lock

    def build(self, lock: Lock) -> Environment:
        with self._working() as scratch:
            now = self._state_for(lock)
            reason = reason_to_rebuild(self._state(), now)
            if self.spec.builds_afresh and self._builds_from_source(lock):
                reason = reason or "--fresh was given"
            if reason:
                self.say(f"installing ({reason})", "")
                self.log.write(f"# building the environment: {reason}")
                self._empty(lock)
            else:
                self.log.write("# reusing the environment: its lock is unchanged")
                self.checkout.update(self.files.originals)
            environment = Environment(
                self.cell, self.folder, self.checkout.workdir, lock, self._env, checkout=self.checkout
            )
            steps = Steps(self.spec.setup, environment, self._uv(), scratch, self.say)
            inputs = self.files.build_inputs(self.spec)
            if any(entry.directory for entry in lock.rest):
                inputs = fingerprint(inputs, self._surroundings())
            is_built = self.checkout.is_built_for(inputs) and not self.spec.builds_afresh
            if reason or not is_built or self._builds_in_place(lock):
                with self.checkout.building(inputs):
                    self._build_project(lock, now, steps, scratch, is_empty=bool(reason))
            elif self.spec.setup:
                self.log.write("# reusing what `setup` built: no file of the project has changed")
            environment = replace(environment, cell_env={**self._env, **steps.exported()})
            return replace(
                environment, installed=self._inspect(environment, inputs, scratch, reused=not reason)
            )

    def with_packages(self, environment: Environment, requirements: tuple[str, ...]) -> Environment:
        """The environment, with these packages ahead of its own. The venv stays as it is."""
        folder = self.folder / "packages" / fingerprint(requirements)
        if not folder.exists():
            with self._working() as scratch:
                storage.remove(partial := folder.with_suffix(".partial"))
                self._installer(scratch, private_link_mode()).install_beside(
                    environment.lock, requirements, partial
                )
                partial.rename(folder)
        return replace(environment, ahead=(folder,))

    def _build_project(
        self, lock: Lock, state: EnvironmentState, steps: Steps, scratch: Path, *, is_empty: bool
    ) -> None:
        (self.folder / STATE_FILE).unlink(missing_ok=True)
        if is_empty:
            self._install(lock, scratch, self._link_mode(lock))
        else:
            self.checkout.loosen_build_pins(self.spec.install, [entry.name for entry in lock.held])
        torch = torch_stamp(steps.environment)

        def record_state() -> None:
            if torch_stamp(steps.environment) != torch:
                raise SetupFailed(
                    "a `setup` step reinstalled or removed torch, so the cell would not test its own. "
                    "Install with `pip` or `uv pip`, which leave torch alone here"
                )
            whole = replace(state, contents=self._contents())
            storage.write_text(self.folder / STATE_FILE, storage.to_json(whole))

        try:
            if not is_empty:
                self._installer(scratch, private_link_mode()).rebuild_local(lock)
                forget_packages(metadata_folders(self._venv, {e.name for e in lock.rest if e.directory}))
            with protected(self.spec, steps.environment, keeps_packages=True) as environment:
                replace(steps, environment=environment).run()
        except SetupFailed as failed:
            if failed.fault.in_project:  # the environment is whole, and the next build goes on from here
                record_state()
            raise
        record_state()

    def _builds_in_place(self, lock: Lock) -> bool:
        """Nothing tracks a project that is installed from the user's own folder, so it is always rebuilt."""
        folders = [entry.directory.path for entry in lock.rest if entry.directory]
        copies = copies_folder(self.folder)
        return any(not self.checkout.locate(folder).is_relative_to(copies) for folder in folders)

    def _inspect(self, environment: Environment, inputs: str, scratch: Path, *, reused: bool) -> Installed:
        self.say("probing torch", "")
        lock = environment.lock
        audit = Audit(self._venv, WheelTarget.of(self.cell))
        if "pip" not in lock.versions:
            audit.versions.pop("pip", None)  # pinbump's own addition
        try:
            state = (self._state(), torch_stamp(environment), self.checkout.compiles and inputs)
            with protected(self.spec, environment) as prepared:
                facts = probe_unless_unchanged(prepared, audit.versions, scratch, self.log, state)
        except SetupFailed:
            (self.folder / STATE_FILE).unlink(missing_ok=True)
            raise
        (self.folder / STATE_FILE).touch()  # `pinbump clean` goes by its time
        overridden = tuple(audit.overridden(self.spec.install, lock, self.checkout))
        torch_hash = sha256_of(lock.entry("torch"))
        return Installed(
            lock.versions["torch"], torch_hash, facts["git_version"], audit.versions, overridden, reused
        )

    @contextlib.contextmanager
    def _working(self) -> Iterator[Path]:
        try:
            with tempfile.TemporaryDirectory(prefix="pinbump-") as scratch:
                yield Path(scratch).resolve()
        except (Outage, OSError) as error:
            raise SetupFailed(str(error)) from error
        finally:
            forget_all_if_disk_is_full()

    def _uv(self) -> Uv:
        workdir = self.checkout.workdir
        ours = {"PWD": str(workdir), "UV_LINK_MODE": private_link_mode()}
        return Uv(self.reader, self.log, workdir, self._sources, self._env | ours)

    def _link_mode(self, lock: Lock) -> str:
        """Hard links are safe only if nothing can write to the environment but through an overlay."""
        builds_in_it = self.spec.setup or not all(notes_of(entry).isolated for entry in lock.entries)
        return "hardlink" if uses_overlays(self.spec) and not builds_in_it else private_link_mode()

    def _contents(self) -> str:
        return packages_in(self._venv) if uses_overlays(self.spec) else files_in(self._venv)

    def _installer(self, scratch: Path, link_mode: str) -> Installer:
        return Installer(
            self._uv(), python_of(self._venv), self.checkout, scratch, self._build_folder, link_mode
        )

    def _state(self) -> EnvironmentState | None:
        try:
            return storage.read_json(self.folder / STATE_FILE, EnvironmentState)
        except storage.UnreadableFile:
            return None

    def _builds_from_source(self, lock: Lock) -> bool:
        """Beyond installing a local project that needs no compiler, which is cheap to do again."""
        return self.checkout.compiles or not all(is_prebuilt(each) or each.directory for each in lock.rest)

    def _surroundings(self) -> str:
        """What a build can read beside the project: variables, the compiler, and files that a step names."""
        variables = os.environ | self._env
        named = [self.spec.project / word for step in self.spec.setup for word in step.command]
        files = [
            path for path in named if os.path.isfile(path) and self.checkout.locate(path) == path.resolve()
        ]
        files += filter(None, [find_compiler(variables)])
        stamps = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
        return fingerprint(telling_variables(variables), stamps)

    def _state_for(self, lock: Lock) -> EnvironmentState:
        python = Path(find_python(self.cell.python)).resolve()
        commands = [step.command for step in self.spec.setup]
        # Variables and uv's settings cannot change a wheel, but they can change a build.
        builds = commands or not all(map(is_prebuilt, lock.rest))
        env = [*sorted(self._env.items()), self._sources.settings] if builds else []
        return EnvironmentState(
            python=f"{python} {python.stat().st_mtime_ns}",
            packages=lock.digests(),
            torch=sha256_of(lock.entry("torch")),
            settings=fingerprint(
                START_HOOK, env, commands, [copy.path for copy in self.checkout.copies], self._link_mode(lock)
            ),
            surroundings=self._surroundings() if self.checkout.compiles else "",
            contents=self._contents() if python_of(self._venv).exists() else "",
        )

    def _empty(self, lock: Lock) -> None:
        """Nothing that was built against another lock survives. The copies keep only the user's files."""
        (self.folder / STATE_FILE).unlink(missing_ok=True)
        self._warn_of_disk(lock)
        if is_too_deep(self.folder):
            self.warn("torch's headers will pass Windows' 260 characters. Set a short PINBUMP_CACHE_DIR")
        for path in (self.folder, storage.alias_of(self.folder)):
            storage.remove(bytecode_folder(path))
        for old in self.folder.glob("*"):
            if old.name != NIGHTLY_CACHE:
                storage.remove(old)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.checkout.update(self.files.originals, keep_build=False)

    def _install(self, lock: Lock, scratch: Path, link_mode: str) -> None:
        self.checkout.loosen_build_pins(self.spec.install, [entry.name for entry in lock.held])
        uv = self._uv()
        uv.run(
            "creating the environment",
            ["venv", "--no-project", "--python", find_python(self.cell.python), self._venv],
        )
        install_start_hook(self._venv)
        installer = self._installer(scratch, link_mode)
        with _INSTALLING:
            installer.install(lock)
        installer.add_uv()
        if "pip" not in lock.versions:
            installer.add_pip()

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
                self._empty(partial)
                self._install(partial, scratch, private_link_mode())
        return python_of(self._venv)

    def _with_bound_packages(
        self, lock: Lock, wheels: tuple[Wheel, ...], preferred: Mapping[str, str]
    ) -> tuple[Wheel, ...]:
        """The family again, if the lock shows a package that should have been listed as a companion."""
        found = {str(e.name): str(e.version) for e in lock.rest if e.name in BOUND_TO_TORCH and e.wheels}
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
