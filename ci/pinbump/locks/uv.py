"""Running uv. A command that chooses or builds packages is given `config_file`; any other has no settings."""

import contextlib
import os
import re
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import tomli_w
import uv

from pinbump.locks.sources import Sources, Table
from pinbump.locks.uv_errors import installer_failure
from pinbump.model.results import SetupFailed
from pinbump.util import process, storage
from pinbump.util.platforms import running_python
from pinbump.wheels.http import Outage
from pinbump.wheels.index_reader import IndexReader

# These say how to reach an index or where to cache. Those that choose packages are among the sources.
_HARMLESS = re.compile(
    r"UV_(CACHE_DIR|NO_CACHE|LINK_MODE|HTTP_\w+|CONCURRENT_\w+|NATIVE_TLS|SYSTEM_CERTS|KEYRING_PROVIDER"
    r"|CREDENTIALS_DIR|PYTHON_INSTALL_DIR|LOCK_TIMEOUT|GIT_LFS|INDEX_\w+_(USERNAME|PASSWORD))"
)
_OTHER_ENVIRONMENTS = ("VIRTUAL_ENV", "PYTHONHOME", "PYTHONPATH")
_MOST_FILES_HASHED = 10  # of one package, on an index that lists no hashes
_HELD_BACK = re.compile(r"`([\w.-]+)` was found on \S+, but not at the requested version")
_BUILD_TIME_LIMIT = 6 * 3600


def _command(arguments: Sequence[str | Path]) -> list[str | Path]:
    return [uv.find_uv_bin(), *([] if "--config-file" in arguments else ["--no-config"]), *arguments]


def run_uv(*arguments: str | Path) -> process.Finished:
    """For what concerns no cell and chooses no package, such as trimming the cache."""
    done = subprocess.run(_command(arguments), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    return process.Finished(done.returncode, done.stdout.decode("utf-8", "replace"))


def installed_python(version: str) -> str:
    """The path of a Python such as 3.10, or nothing."""
    if version == running_python():
        return str(getattr(sys, "_base_executable", sys.executable))
    # uv finds only those of pyenv's Pythons that are active, and is slow to ask the others.
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv", "versions")
    if paths := sorted(pyenv.glob(f"{version}.*/bin/python{version}")):
        return str(paths[-1])
    found = run_uv("python", "find", "--system", "--no-project", "--no-python-downloads", version)
    lines = list(filter(os.path.isfile, found.tail.splitlines()))  # any other line is a warning
    return lines[-1] if found.ok and lines else ""


def find_python(version: str) -> str:
    if not (path := installed_python(version)):
        raise SetupFailed(f"Python {version} is not installed. Install it: uv python install {version}")
    return path


@dataclass
class Uv:
    reader: IndexReader
    log: process.Log
    cwd: Path
    sources: Sources
    cell_env: dict[str, str] = field(default_factory=dict)

    def attempt(self, arguments: Sequence[str | Path]) -> process.Finished:
        command = _command([*arguments, "--no-python-downloads"])
        finished = self._run(command)
        # uv ignores Retry-After. Our own client honours it, so let that wait for the index.
        if not finished.ok and (
            limited := re.search(r"(?s)429 Too Many Requests\)?\s+for\s+url\s+\((\S+)\)", finished.tail)
        ):
            with contextlib.suppress(Outage):
                self.reader.http.get(limited[1].replace("****@", ""), {"Range": "bytes=0-0"})
                return self._run(command)
        # An index of copies must not hold back what a build or an override needs, to which uv gives no
        # index of its own. Only that one package is opened to PyPI.
        held_back = _HELD_BACK.search(finished.tail)
        if (
            not finished.ok
            and held_back
            and ("`build-system.requires`" in finished.tail or self._is_given_to_pypi(held_back[1]))
            and self.sources.asks_pypi
            and self.is_copied_from_pypi(held_back[1])
        ):
            page = f"--find-links={self.reader.access.pypi.rstrip('/')}/{held_back[1]}/"
            if page not in arguments:
                return self.attempt([*arguments, page])
        return finished

    def _is_given_to_pypi(self, name: str) -> bool:
        return name in self.sources.assigned and self.sources.is_pypi(self.sources.assigned[name])

    def is_copied_from_pypi(self, name: str) -> bool:
        """Whether the first index that has the package has only PyPI's files of it."""
        answers = (self.is_copy_of_pypi(index, name) for index in self.sources.searched)
        return next((answer for answer in answers if answer is not None), False)

    def is_copy_of_pypi(self, index: Table, name: str) -> bool | None:
        """Whether all the index's files are PyPI's. One of its own may be a fork. None if it has no file."""
        reader = self.reader
        try:
            listed = reader.files_at(index["url"], name, is_flat=index.get("format") == "flat")
        except Outage:  # as where only uv can log in, through a keyring
            return False
        if not listed:
            return None
        if sum(not link.sha256 for link in listed) > _MOST_FILES_HASHED:
            return False
        digests = sorted({link.sha256 or reader.sha256(link.url) for link in listed})
        seen = storage.cache_folder() / "on-pypi" / storage.short_hash(f"{reader.access.pypi} {digests}")
        if not seen.exists():
            page = reader.page("pypi", "", name)
            if not {link.sha256 for link in (*page.links, *page.sdists)}.issuperset(digests):
                return False
            storage.write_text(seen, "")
        return True

    def run(self, doing: str, arguments: Sequence[str | Path], *, project_step: bool = False) -> str:
        if not (finished := self.attempt(arguments)).ok:
            raise installer_failure(doing, finished, project_step=project_step)
        return finished.tail

    def config_file(
        self,
        scratch: Path,
        held: Collection[str],
        overruled: Collection[str] = (),
        versions: Mapping[str, str] | None = None,
    ) -> Path:
        """It may hold logins, so `scratch` is a private temporary folder."""
        file = scratch / "uv-settings.toml"
        file.write_text(tomli_w.dumps(self.sources.for_uv(held, overruled, versions)), "utf-8")
        return file

    def _run(self, command: Sequence[str | Path]) -> process.Finished:
        return process.run(command, cwd=self.cwd, env=self._env(), log=self.log, timeout=_BUILD_TIME_LIMIT)

    def _env(self) -> dict[str, str]:
        env = {
            name: value
            for name, value in (dict(os.environ) | self.cell_env).items()
            if name not in _OTHER_ENVIRONMENTS
            and (not name.startswith(("UV_", "PIP_")) or _HARMLESS.fullmatch(name))
        }
        if "UV_CACHE_DIR" in env:
            env["UV_CACHE_DIR"] = str(Path(env["UV_CACHE_DIR"]).absolute())
        defaults = {"UV_HTTP_TIMEOUT": str(max(1, round(self.reader.access.timeout)))}
        return defaults | env | self.network_settings()

    def network_settings(self) -> dict[str, str]:
        access = self.reader.access
        settings = {
            "SSL_CERT_DIR" if Path(access.ca_bundle).is_dir() else "SSL_CERT_FILE": access.ca_bundle,
            "SSL_CLIENT_CERT": access.client_cert,
            "HTTP_PROXY": access.proxy,
            "HTTPS_PROXY": access.proxy,
            "UV_INSECURE_HOST": " ".join(access.trusted_hosts),
            "UV_NO_WRAP": "1",
            "UV_NO_PROGRESS": "1",
            "NO_COLOR": "1",
        }
        return {name: value for name, value in settings.items() if value}
