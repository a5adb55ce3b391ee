"""Reading what the cells uploaded. They ran the project's code, so nothing in it is taken on trust."""

import re
import shutil
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from pinbump.storage import UnreadableFile

SIZE_LIMIT = 1 << 30  # of one artifact, unpacked
_WANTED = re.compile(r"result\.json|logs/\w[\w.-]{0,220}\.log|junit/\w[\w.-]{0,220}\.xml", re.ASCII)


@dataclass(frozen=True)
class Upload:
    attempt: int
    folder: Path  # it holds the archive, still packed

    def unpack(self, into: Path) -> None:
        """Only the files that a cell writes, as plain files. The archive's checksums show damage."""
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
    """By cell id. Names are `<prefix>-attempt<N>-<id>`, and a new plan has a new prefix."""
    named = re.compile(rf"{re.escape(prefix)}-attempt(\d+)-(.+)")
    matches = filter(None, (named.fullmatch(folder.name) for folder in downloads.glob("*")))
    return {
        found[2]: Upload(int(found[1]), downloads / found[0])
        for found in sorted(matches, key=lambda found: int(found[1]))
    }
