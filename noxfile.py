# /// script
# dependencies = [
#   "cxxfilt>=0.3",
#   "dependency-groups>=1.3",
#   "filelock>=3.16",
#   "jinja2>=3.1",
#   "libcst>=1.8",
#   "markupsafe>=2",
#   "nox>=2025.10.16",
#   "packaging>=26.4",
#   "platformdirs>=4",
#   "poetry-core>=2.2",
#   "psutil>=6",
#   "pydantic>=2.9",
#   "pyelftools>=0.32",
#   "pypi-simple>=1.8",
#   "pyyaml>=6",
#   "reflink-copy>=0.3",
#   "requests>=2.32",
#   "rich>=13.9",
#   "tomli>=2.2",
#   "tomli-w>=1.1",
#   "urllib3>=2.6.3",
#   "uv>=0.13",
# ]
# ///
"""pinbump's own sessions. nox fetches the dependencies above if they are missing."""

import sys
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).parent / "ci"))

from pinbump import sessions

nox.options.default_venv_backend = "uv"
PROJECT = nox.project.load_toml("pyproject.toml")

sessions.register()


def install(session: nox.Session, *groups: str) -> None:
    session.install("-e", ".", *nox.project.dependency_groups(PROJECT, *groups))


@nox.session(default=False, reuse_venv=True)
def tests(session: nox.Session) -> None:
    """Run pinbump's own tests, on stand-in wheels."""
    install(session, "test")
    session.run("pytest", "-n", "auto", "--dist", "worksteal", *session.posargs)


@nox.session(default=False, reuse_venv=True)
def lint(session: nox.Session) -> None:
    """Run ruff on everything, and strict mypy on the source."""
    install(session, "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")


@nox.session(default=False, reuse_venv=True)
def workflows(session: nox.Session) -> None:
    """Check the GitHub workflows with zizmor, and with the actionlint on PATH."""
    session.install("zizmor==1.32.0")
    session.run("zizmor", "--offline", "--quiet", ".")
    session.run("actionlint", external=True)


@nox.session(default=False, reuse_venv=True)
def real_wheels(session: nox.Session) -> None:
    """Check the default matrix and the 2.12 replay on real wheels. Downloads gigabytes."""
    install(session, "test")
    session.run("pytest", "-s", "--real-wheels", "tests/real_wheels", *session.posargs)


@nox.session(default=False, reuse_venv=True)
def bench(session: nox.Session) -> None:
    """Time pinbump beside tox-uv, bare pytest and a bare XML parse. A round takes an hour on two cores."""
    install(session, "test")
    session.install("tox", "tox-uv")
    session.run("python", "benchmarks/peers.py", *session.posargs)
    session.run("python", "benchmarks/overhead.py")
    session.run("python", "benchmarks/triage.py")
    session.run("python", "benchmarks/logs.py")
