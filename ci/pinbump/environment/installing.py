"""Installing a lock, exactly as it stands, into a virtual environment."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.pylock import Package
from uv import find_uv_bin

from pinbump.environment.audit import site_folders
from pinbump.locks import lock as locks
from pinbump.locks.lock import Lock
from pinbump.locks.resolver import build_options
from pinbump.locks.uv import Uv
from pinbump.locks.uv_errors import installer_failure
from pinbump.model.results import SetupFailed
from pinbump.project.checkout import Checkout
from pinbump.util import overlay, process, storage
from pinbump.util.storage import short_hash

NIGHTLY_CACHE = "nightly-wheels"

_WHERE_PIP_IS = """
import sysconfig
print(sysconfig.get_config_var("WHEEL_PKG_DIR") or sysconfig.get_path("stdlib") + "/ensurepip/_bundled")
"""

# A .pth line that runs incell/pinbump_start.py in each Python of a job that has the variable.
# Unlike a folder on PYTHONPATH, it survives a command that sets its own.
START_HOOK = (
    'import os, sys; "PINBUMP_START" in os.environ and "pinbump_start" not in sys.modules and '
    'sys.version_info >= (3, 8) and (sys.path.append(os.environ["PINBUMP_START"]), '
    '__import__("pinbump_start"))\n'
)


@dataclass(frozen=True)
class Installer:
    uv: Uv
    python: Path
    checkout: Checkout
    scratch: Path
    build_folder: Path
    link_mode: str  # for wheels. What is built gets the one that shares nothing with uv's cache

    def install(self, lock: Lock) -> None:
        if unset := lock.unset_variables():
            raise SetupFailed(f"the addresses in the lock need {', '.join(unset)}. Set that, as for its run")
        by_index: dict[str, list[Package]] = {}
        for entry in filter(locks.is_prebuilt, lock.held):
            by_index.setdefault(entry.index or "", []).append(entry)
        for index, entries in by_index.items():
            self._install_held(index, entries)
        if prebuilt := [entry for entry in lock.rest if locks.is_prebuilt(entry)]:
            settings = self.uv.config_file(self.scratch, [entry.name for entry in lock.held])
            command = self._command(
                "-r", self._partial_lock(prebuilt), "--config-file", settings, self._linking
            )
            if not self._from_cache(command):
                self.uv.run("installing from PyPI", command)
        self._build(lock, [entry for entry in lock.entries if not locks.is_prebuilt(entry)])

    def rebuild_local(self, lock: Lock) -> None:
        self._build(lock, [entry for entry in lock.rest if entry.directory])

    def install_beside(self, lock: Lock, requirements: tuple[str, ...], folder: Path) -> None:
        settings = self.uv.config_file(self.scratch, [entry.name for entry in lock.held])
        command = self._command("--target", folder, "--config-file", settings, self._linking, *requirements)
        self.uv.run(f"installing {', '.join(requirements)}", command)

    def add_uv(self) -> None:
        """For scripts, since the venv that has the user's may not be on a cell's PATH."""
        uv = Path(find_uv_bin())
        if not os.path.lexists(link := self.python.with_name(uv.name)):
            storage.link(link, uv)

    def add_pip(self) -> None:
        """So that a script's `pip` is not the user's. It comes with the cell's Python, and needs no index."""
        command: list[str | Path] = [self.python, "-I", "-S", "-c", _WHERE_PIP_IS]
        folder = process.run(command, cwd=self.scratch, env=os.environ, log=self.uv.log, timeout=600)
        from_folder = ["--no-index", "--find-links", folder.tail.strip()]
        if not self.uv.attempt(self._command("pip", *from_folder, self._linking)).ok:
            self.uv.log.write("# this Python comes without pip. If a script runs `pip`, add pip to `install`")

    @property
    def _linking(self) -> str:
        return f"--link-mode={self.link_mode}"

    def _command(self, *arguments: str | Path) -> list[str | Path]:
        return ["pip", "install", "--python", self.python, "--no-deps", *arguments]

    def _from_cache(self, command: list[str | Path]) -> bool:
        """Hashes pin the bytes, so wheels that uv holds already need no network."""
        if not (held := self.uv.attempt([*command, "--offline"]).ok):
            self.uv.log.write("# uv's cache does not hold all of these, so they are downloaded")
        return held

    def _install_held(self, index: str, entries: list[Package]) -> None:
        lines = "\n".join(
            f"{self._requirement(entry)} --hash=sha256:{locks.sha256_of(entry)}" for entry in entries
        )
        wanted = self.scratch / "torch-family.txt"
        wanted.write_text(lines, "utf-8")
        self.uv.log.write(f"# {wanted.name}:\n{lines}")
        origin = ["--index-url", self.uv.reader.access.with_credentials(index)] if index else ["--no-index"]
        command = self._command(*origin, "--require-hashes", "-r", wanted, self._linking)
        cache: list[str | Path] = []
        if locks.notes_of(entries[0]).channel == "nightly":
            cache = ["--cache-dir", self._nightly_cache(lines)]
        command += cache
        if self._from_cache(command):
            return
        # uv's cache may hold an older page, or older bytes under the same name.
        for fresher in ([], ["--refresh"], ["--no-cache"]):
            finished = self.uv.attempt([*command, *fresher])
            if finished.ok:
                return
            if "Hash mismatch" not in finished.tail and (fresher or "No solution found" not in finished.tail):
                break
        if index.startswith("file:") or (index and "No solution found" in finished.tail):
            # An old nightly has left its page, and a folder may have no page. The lock has their addresses.
            command = self._command("--no-index", "-r", self._partial_lock(entries), self._linking, *cache)
            if self._from_cache(command):
                return
            finished = self.uv.attempt([*command, "--refresh"])
            if finished.ok:
                return
        blamed = [entry for entry in entries if f"`{entry.name}=" in finished.tail]
        files = [locks.downloads_of(entry)[0] for entry in blamed or entries]
        where = ", ".join(file.url or file.path or "" for file in files)
        raise installer_failure(f"installing {where}", finished, project_step=False)

    def _nightly_cache(self, wheels: str) -> Path:
        """uv's own cache would keep every night's gigabyte for good. This one holds only the newest."""
        wanted = self.build_folder.with_name(NIGHTLY_CACHE) / short_hash(wheels)
        for older in (path for path in wanted.parent.glob("*") if path != wanted):
            storage.remove(older)
        return wanted

    def _requirement(self, entry: Package) -> str:
        if entry.archive:
            return f"{entry.name} @ {self.checkout.locate(entry.archive.path or '').as_uri()}"
        # "==2.12.0" would also admit 2.12.0+cpu.
        ambiguous = "+" not in str(entry.version) and locks.notes_of(entry).channel != "pypi"
        return f"{entry.name}{'===' if ambiguous else '=='}{entry.version}"

    def _build(self, lock: Lock, entries: list[Package]) -> None:
        batches: dict[tuple[int, bool], list[Package]] = {}
        for entry in entries:
            key = (locks.notes_of(entry).step, entry.directory is not None)
            batches.setdefault(key, []).append(entry)
        for (_, local), batch in sorted(batches.items()):
            notes = locks.notes_of(batch[0])
            options = build_options(self.uv, lock, self.checkout, self.scratch)
            options += [f"--config-settings={setting}" for setting in notes.config_settings]
            options += [] if notes.isolated else ["--no-build-isolation"]
            if local:
                # Reinstalling makes uv build again, and check its cached torch against the index.
                options += [f"--reinstall-package={entry.name}" for entry in batch]
                options += [f"--refresh-package={entry.name}" for entry in lock.held]
            else:
                # uv's shared cache would hand this cell what was built against another torch.
                options += ["--cache-dir", self.build_folder / "uv"]
            names = ", ".join(entry.name for entry in batch)
            command = self._command("-r", self._partial_lock(batch), *options)
            with overlay.mounted(self.checkout.overlays if local else []) as mounts:
                uv = replace(self.uv, cell_env=self.uv.cell_env | mounts.variables)
                uv.run(f"installing {names}", command, project_step=True)

    def _partial_lock(self, entries: list[Package]) -> Path:
        def locate(path: str) -> str:
            return self.checkout.locate(path).as_posix()

        log_in = self.uv.reader.access.with_credentials
        part = self.scratch / "pylock.part.toml"
        part.write_text(locks.render(locks.relocated(e, path=locate, url=log_in) for e in entries), "utf-8")
        return part


def install_start_hook(venv: Path) -> None:
    for site in site_folders(venv):
        (site / "pinbump_start.pth").write_text(START_HOOK, "utf-8")
