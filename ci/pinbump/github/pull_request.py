"""From a bump that passed to a pull request.

The job that runs the tests cannot write to the repository. It leaves a patch, and a job that runs none
of the project's code pushes it.
"""

from pathlib import Path

from pinbump.bump.bumping import WRITTEN_FILE, Written
from pinbump.bump.describe import DESCRIPTION_FILE
from pinbump.github.api import Api
from pinbump.github.posts import BODY_LIMIT, BOT
from pinbump.github.runner import WorkflowRun
from pinbump.util import git, storage
from pinbump.util.text import one_line

PATCH_FILE = "bump.patch"
_BOT_EMAIL = "41898282+github-actions[bot]@users.noreply.github.com"
_TITLE_LIMIT = 256


def save_patch(folder: Path) -> bool:
    """Tracked and staged files and the bump's new ones, so that nothing a test left behind is proposed."""
    written = storage.read_json(folder / WRITTEN_FILE, Written).files
    untracked = git.listed_files(Path(), "--others", "--exclude-standard")
    for file in set(written).intersection(untracked):
        _git("--literal-pathspecs", "add", "--intent-to-add", "--", file)
    if patch := _git("diff", "--binary", "--no-ext-diff", "--no-color", "HEAD"):
        (folder / PATCH_FILE).write_bytes(patch)
    return bool(patch)


def propose(api: Api, run: WorkflowRun, branch: str, folder: Path) -> str:
    """Replace the branch with this bump, and open its pull request or update it."""
    title, body = describe((folder / DESCRIPTION_FILE).read_text("utf-8", "replace"), run.url)
    head = f"{run.repository.partition('/')[0]}:{branch}"
    pull = next(api.each("pulls", state="open", head=head, base=run.branch), None)
    ref = f"refs/heads/{branch}"
    tip = _git("ls-remote", "origin", ref).decode().partition("\t")[0]
    if pull and tip:
        _git("fetch", "--depth=1", "origin", ref)
        if _git("log", "-1", "--format=%ce", "FETCH_HEAD").decode().strip() != _BOT_EMAIL:
            return f"Someone has pushed to pull request {pull['number']}, so it is left as it is."
    _git("apply", "--index", str((folder / PATCH_FILE).resolve()))
    _git("-c", f"user.name={BOT}", "-c", f"user.email={_BOT_EMAIL}", "commit", f"--message={title}")
    _git("push", f"--force-with-lease={ref}:{tip}", "origin", f"HEAD:{ref}")
    if pull:
        api.send("PATCH", f"pulls/{pull['number']}", title=title, body=body)
        return f"Updated pull request {pull['number']}."
    pull = api.send("POST", "pulls", title=title, body=body, head=branch, base=run.branch)
    return f"Opened pull request {pull['number']}."


def describe(description: str, run_url: str) -> tuple[str, str]:
    """The title and the body. The link leads, so that a cut inside a code block cannot swallow it."""
    title, _, rest = description.partition("\n")
    body = f"[The workflow run]({run_url}) has the whole report as an artifact.\n{rest}".encode()
    if len(body) > BODY_LIMIT:
        cut = b"\nShortened to fit.\n"
        body = body[: BODY_LIMIT - len(cut)].rpartition(b"\n")[0] + cut
    return one_line(title.removeprefix("# "), _TITLE_LIMIT), body.decode()


def _git(*arguments: str) -> bytes:
    return git.run(Path(), *arguments)
