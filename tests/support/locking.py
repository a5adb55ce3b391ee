import subprocess

import tomli_w
import uv

from pinbump.model.specs import Request
from pinbump.pipeline.lab import Lab
from pinbump.pipeline.scope import load_scope


def run_uv(project, *arguments):
    command = [uv.find_uv_bin(), *arguments, "-q", "--default-index", f"{project.index.url}/simple"]
    subprocess.run(command, check=True, cwd=project.root)


def write_pyproject(project, dependencies, **tables):
    own = {"name": "app", "version": "1", "requires-python": ">=3.10", "dependencies": dependencies}
    (project.root / "pyproject.toml").write_text(tomli_w.dumps({"project": own} | tables), "utf-8")


def lock_cells(project, only_baseline=False, **keys):
    if keys or not (project.root / "matrix.yaml").exists():
        project.matrix(**keys)
    scope = load_scope(Request())
    context = Lab.open(scope, project.root / "out")
    plan = context.resolve(scope.cells)
    locks = []
    for cell in scope.cells[:1] if only_baseline else scope.cells:
        baseline = locks[0] if locks else None
        locks.append(context.machine.lock(scope.spec(cell), plan.cells[cell.id].wheels, baseline))
    return locks
