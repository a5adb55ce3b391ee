"""The table of runners. A suite's `kind` names its row."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Runner:
    # From a JobSpec, an Environment, a Log and Listeners to a JobResult. It is imported when a job runs.
    function: str
    key: str = ""  # describes its key in matrix.yaml, if a suite of the user's can name it
    selects_tests: bool = False  # it can run part of a suite, for -k, shards and reruns
    runs_tests: bool = True  # otherwise it only inspects the cell
    is_check: bool = False  # it gives the same answer every time, and most of what it looks up may be absent
    timeout: float = 600  # by default, for one test
    needs: tuple[str, ...] = ()  # packages in the cell, beside pytest
    script: str = ""  # of incell/. The suite names one file of the project's, which this script runs

    @property
    def is_users(self) -> bool:
        """Whether it runs the project's own code, which may write files and take ports."""
        return bool(self.key)


RUNNERS = {
    "pytest": Runner(
        "pinbump.jobs.pytest_job:run_pytest", key="Paths and options for pytest", selects_tests=True
    ),
    "command": Runner(
        "pinbump.jobs.command_job:run_command",
        key="A program and its arguments, run with no shell",
        timeout=3600,
    ),
    "notebook": Runner(
        "pinbump.jobs.notebook_job:run_notebook",
        key="A Jupyter notebook, executed from top to bottom",
        timeout=3600,
        needs=("nbclient", "ipykernel"),
        script="pinbump_notebook.py",
    ),
    "builtin": Runner("pinbump.jobs.pytest_job:run_pytest", selects_tests=True),
    "imports": Runner("pinbump.jobs.imports_job:run_imports", runs_tests=False),
    "check": Runner("pinbump.checks.runner:run_check", runs_tests=False, is_check=True),
}
