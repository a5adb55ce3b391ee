"""Every job starts from the same files, with an empty temporary folder, and leaves nothing for the next."""

import contextlib
import getpass
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pinbump.environment.built import Environment
from pinbump.environment.home import make_home
from pinbump.environment.protection import protected
from pinbump.model.specs import JobSpec
from pinbump.util import storage

_TURNS: dict[Path, threading.Lock] = {}  # by the folder that the suites run in


@contextlib.contextmanager
def attempt(job: JobSpec, environment: Environment, *, is_shell: bool = False) -> Iterator[Environment]:
    """Raises SetupFailed if the job did something to its files that cannot be undone.

    What the user saves outside the project from a shell stays.
    """
    with (
        _same_files(job, environment),
        protected(job.cell, environment, everywhere=job.suite.run_by.is_users and not is_shell) as mounted,
        _own_folders(job, mounted) as prepared,
    ):
        yield prepared


@contextlib.contextmanager
def _same_files(job: JobSpec, environment: Environment) -> Iterator[None]:
    """Only the project's own suites write to its files. The others may run beside them."""
    copies = environment.checkout.copies if environment.checkout else ()
    if not job.suite.run_by.is_users:
        yield
        return
    with _TURNS.setdefault(environment.workdir, threading.Lock()):
        for copy in copies:
            copy.put_back()
        yield
        for copy in copies:
            copy.put_back()


@contextlib.contextmanager
def _own_folders(job: JobSpec, environment: Environment) -> Iterator[Environment]:
    """With warm caches, a fault in compiling would show once and then pass for flaky."""
    folder = Path(tempfile.mkdtemp(prefix="pinbump-"))
    try:
        temporary = folder / "tmp"
        temporary.mkdir()
        if job.suite.kind == "builtin":
            environment = _without_spaces(environment, folder)
            _lend_headers(temporary, environment)
        if (environment.compiled / "extensions").is_dir():  # what `setup` compiled just in time
            shutil.copytree(environment.compiled / "extensions", folder / "extensions", symlinks=True)
        variables = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(temporary)) | {
            "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
            "TRITON_CACHE_DIR": str(folder / "triton"),
            "TORCH_EXTENSIONS_DIR": str(folder / "extensions"),
        }
        if job.suite.run_by.is_users:
            variables |= make_home(folder / "home", environment.home)
        yield replace(environment, cell_env={**variables, **environment.cell_env})
    finally:
        storage.remove(folder)


def _without_spaces(environment: Environment, scratch: Path) -> Environment:
    """Inductor splits torch's own path at any space when it calls the compiler, so go there by a link."""
    if " " not in str(environment.folder):
        return environment
    alias = storage.alias_of(environment.folder)  # always the same, for the sake of bytecode and headers
    with contextlib.suppress(FileExistsError):
        storage.link(alias, environment.folder)
    if alias.lstat().st_uid != scratch.stat().st_uid or alias.resolve() != environment.folder.resolve():
        alias = scratch / "cell"  # someone else has taken that name
        storage.link(alias, environment.folder)
    return replace(environment, folder=alias)


def _lend_headers(temporary: Path, environment: Environment) -> None:
    """Inductor precompiles torch's headers here, at great cost. They depend on the environment alone."""
    headers = environment.compiled / "headers"
    headers.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(KeyError, OSError):  # a user without a name compiles them in each job
        inductors = temporary / re.sub(r'[\\/:*?"<>|]', "_", f"torchinductor_{getpass.getuser()}")
        inductors.mkdir()
        storage.link(inductors / "precompiled_headers", headers)
