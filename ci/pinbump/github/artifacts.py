"""Finding and reading artifacts. A cell ran the project's code, so its upload is not taken on trust."""

import re
import shutil
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from pinbump.github.api import Api
from pinbump.github.runner import WorkflowRun
from pinbump.util.storage import UnreadableFile

SIZE_LIMIT = 1 << 30  # of one artifact, unpacked
_NAME = r"\w[\w.-]{0,220}"
_WANTED = re.compile(rf"{_NAME}/(result\.json|logs/{_NAME}\.log)", re.ASCII)


@dataclass(frozen=True)
class Upload:
    attempt: int
    folder: Path  # it holds the archive, still packed

    def unpack(self, into: Path) -> None:
        """Only each cell's result and logs, as plain files. The archive's checksums show damage."""
        try:
            with zipfile.ZipFile(next(self.folder.iterdir(), self.folder)) as archive:
                members = [member for member in archive.infolist() if _WANTED.fullmatch(member.filename)]
                if sum(member.file_size for member in members) > SIZE_LIMIT:
                    raise UnreadableFile(f"it unpacks to more than {SIZE_LIMIT:,} bytes")
                for member in members:
                    (target := into / member.filename).parent.mkdir(parents=True, exist_ok=True)
                    with archive.open(member) as packed, target.open("wb") as file:
                        shutil.copyfileobj(packed, file)
        except (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise UnreadableFile(f"it is not a whole archive: {error}") from error


def newest_uploads(downloads: Path, prefix: str) -> dict[str, Upload]:
    """By job id. Names are `<prefix>-attempt<N>-<id>`, and a new plan has a new prefix."""
    named = re.compile(rf"{re.escape(prefix)}-attempt(\d+)-(.+)")
    matches = filter(None, (named.fullmatch(folder.name) for folder in downloads.glob("*")))
    return {
        found[2]: Upload(int(found[1]), downloads / found[0])
        for found in sorted(matches, key=lambda found: int(found[1]))
    }


def previous_run(api: Api, run: WorkflowRun, artifact: str) -> int | None:
    """The newest earlier run on this branch that still has the artifact."""
    origins = (
        found.get("workflow_run") or {}
        for found in api.each("actions/artifacts", "artifacts", name=artifact)
        if not found["expired"]
    )
    earlier = (
        int(origin["id"])
        for origin in origins
        # A fork's pull request can upload under any name, from a branch of any name.
        if origin.get("head_branch") == run.branch
        and origin["head_repository_id"] == origin["repository_id"]
        and origin["id"] < run.id
    )
    return max(earlier, default=None)
