"""Pages, wheel metadata and hashes, each fetched once."""

import contextlib
import email
import io
import re
import tempfile
import threading
import zipfile
import zlib
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future
from typing import IO, Any, TypeVar, cast

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from pinbump.util import storage
from pinbump.util.text import without_credentials
from pinbump.wheels.access import Access
from pinbump.wheels.http import Http, Outage, Reply, file_sha256, path_of
from pinbump.wheels.pages import Link, Page, parse_page
from pinbump.wheels.targets import WheelTarget, builds

T = TypeVar("T")
_ACCEPT = {"Accept": "application/vnd.pypi.simple.v1+json, text/html;q=0.9", "Cache-Control": "max-age=0"}
_RAW = {"Accept-Encoding": "identity"}
_BLOCK = 1 << 18


class IndexReader:
    """Safe to share among threads. An outage is remembered too, so it is waited for once."""

    def __init__(self, access: Access) -> None:
        self.access = access
        self.http = Http(access)
        self._answers: dict[Hashable, Future[Any]] = {}
        self._lock = threading.Lock()

    def _once(self, key: Hashable, compute: Callable[[], T]) -> T:
        with self._lock:
            first = key not in self._answers
            answer = self._answers.setdefault(key, Future())
        if first:
            try:
                answer.set_result(compute())
            except BaseException as error:
                answer.set_exception(error)
        return cast(T, answer.result())

    def page(self, channel: str, accelerator: str, name: str) -> Page:
        url = without_credentials(f"{self.access.index_url(channel, accelerator)}/{name}/")
        return self._once(url, lambda: self._fetch_page(url, name))

    def _fetch_page(self, url: str, name: str) -> Page:
        reply = self.http.get(url, _ACCEPT)
        if reply.missing:
            return Page(url, missing_status=reply.status)
        try:
            return parse_page(reply.body, reply.url, name, reply.headers.get("Content-Type", ""))
        except ValueError as error:
            raise Outage(url, "the answer is not a project page") from error

    def builds(self, channel: str, name: str, target: WheelTarget) -> dict[Version, Link]:
        page = self.page(channel, target.accelerator, name)
        return self._once((channel, name, target), lambda: builds(page, channel, target))

    def requirements(self, url: str, sha256: str, has_metadata: bool) -> tuple[Requirement, ...]:
        """What a wheel requires. Its hash, where the index gives one, lets the answer be kept on disk."""

        def read() -> tuple[Requirement, ...]:
            kept = storage.cache_folder() / "metadata" / sha256
            if sha256 and kept.is_file():
                return parse_requirements(kept.read_text("utf-8").splitlines())
            lines = email.message_from_bytes(self._metadata(url, has_metadata)).get_all("Requires-Dist", [])
            requirements = parse_requirements(map(str, lines))
            if sha256:
                storage.write_text(kept, "\n".join(map(str, requirements)))
            return requirements

        return self._once(("metadata", url), read)

    def _metadata(self, url: str, has_metadata: bool) -> bytes:
        if has_metadata and not (reply := self.http.get(f"{url}.metadata")).missing:
            if not re.search(rb"(?mi)^Name:", reply.body):
                raise Outage(reply.url, "the answer is not a metadata file")
            return reply.body
        try:
            with self._open_wheel(url) as file, zipfile.ZipFile(file) as wheel:
                return wheel.read(
                    next(n for n in wheel.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", n))
                )
        except (zipfile.BadZipFile, zlib.error, StopIteration, OSError) as error:
            raise Outage(url, "wrong bytes: the file is not a wheel") from error

    def _open_wheel(self, url: str) -> IO[bytes]:
        """A wheel for reading a few parts of. It is downloaded only from a server without ranges."""
        if url.startswith("file:"):
            return path_of(url).open("rb")
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(tempfile.TemporaryFile())
            reply = _present(self.http.download(url, file, _RAW | {"Range": "bytes=0-0"}))
            size = reply.headers.get("Content-Range", "").rpartition("/")[2]
            if reply.status == 206 and size.isdigit():
                return io.BufferedReader(_RemoteFile(self.http, url, int(size)), _BLOCK)
            stack.pop_all()
            return file

    def sha256(self, url: str) -> str:
        """The hash of a file that its index lists without one."""
        return self._once(("sha256", url), lambda: self._hash(url))

    def _hash(self, url: str) -> str:
        if url.startswith("file:") and path_of(url).is_file():
            with path_of(url).open("rb") as local:
                return file_sha256(local)
        # Only a strong ETag shows that the bytes are those of last time. A date or a size does not.
        memo = storage.cache_folder() / "hashes" / storage.short_hash(url)
        etag, _, known = (memo.read_text() if memo.is_file() else "").rpartition(" ")
        memo.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=memo.parent) as file:
            reply = _present(self.http.download(url, file, _RAW | ({"If-None-Match": etag} if etag else {})))
            if reply.status == 304:
                return known
            if not zipfile.is_zipfile(file) and url.endswith(".whl"):
                raise Outage(url, "wrong bytes: the file is not a wheel")
            file.seek(0)
            digest = file_sha256(file)
        if (etag := reply.headers.get("ETag", "")).startswith('"'):
            storage.write_text(memo, f"{etag} {digest}")
        return digest


def _present(reply: Reply) -> Reply:
    if reply.status >= 400:
        raise Outage(reply.url, f"HTTP {reply.status} for a file that the index lists")
    return reply


def parse_requirements(lines: Iterable[str]) -> tuple[Requirement, ...]:
    requirements = []
    for line in lines:
        with contextlib.suppress(InvalidRequirement):  # the installer names a malformed one
            requirements.append(Requirement(line))
    return tuple(requirements)


class _RemoteFile(io.RawIOBase):
    def __init__(self, http: Http, url: str, size: int) -> None:
        self._http, self._url, self._size, self._position = http, url, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        end = min(self._position + len(buffer), self._size)
        if end <= self._position:
            return 0
        reply = _present(self._http.get(self._url, _RAW | {"Range": f"bytes={self._position}-{end - 1}"}))
        data = reply.body if reply.status == 206 else reply.body[self._position : end]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
