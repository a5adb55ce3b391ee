"""Pages, wheel metadata and hashes, each fetched once."""

import contextlib
import email
import hashlib
import io
import re
import tarfile
import tempfile
import threading
import zipfile
import zlib
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any, TypeVar, cast
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from pinbump.util import storage
from pinbump.util.text import without_credentials
from pinbump.wheels.access import NEEDS_INDEX_HTML, Access, lacks_index_html
from pinbump.wheels.http import CONNECTIONS, Http, Outage, Reply, file_sha256, path_of
from pinbump.wheels.pages import CutShort, Link, Page, is_wheel_url, parse_page
from pinbump.wheels.targets import WheelTarget, builds

T = TypeVar("T")
R = TypeVar("R")
_ACCEPT = {"Accept": "application/vnd.pypi.simple.v1+json, text/html;q=0.9", "Cache-Control": "max-age=0"}
_RAW = {"Accept-Encoding": "identity"}
_BLOCK = 1 << 18
_PAGE_TRIES = 2
_SMALL_WHEEL = 30 << 20


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    pool = ThreadPoolExecutor(CONNECTIONS)
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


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
        if channel == "pypi" and lacks_index_html(url):
            raise Outage(url, NEEDS_INDEX_HTML)
        return self._once(url, lambda: self._fetch_page(url, name))

    def files_at(self, index: str, name: str, *, is_flat: bool) -> list[Link]:
        """A package's files on any other index. A flat one lists all its packages in one place."""
        url = without_credentials(index if is_flat else f"{index.rstrip('/')}/{name}/")
        if url.startswith("file:") and path_of(url).is_dir():
            url = f"{url.rstrip('/')}/"  # its files' names start from there
        page = self._once((url, name), lambda: self._fetch_page(url, name))
        return [*page.sdists, *page.links]

    def _fetch_page(self, url: str, name: str) -> Page:
        for _ in range(_PAGE_TRIES):
            reply = self.http.get(url, _ACCEPT)
            if reply.missing:
                return Page(url, missing_status=reply.status)
            try:
                return parse_page(reply.body, reply.url, name, reply.headers.get("Content-Type", ""))
            except CutShort:
                continue
            except ValueError as error:
                raise Outage(url, "the answer is not a project page") from error
        raise Outage(url, "the page is cut short: it ends before </html>")

    def exists(self, url: str) -> bool:
        return self._once(("exists", url), lambda: self.http.exists(url))

    def builds(self, channel: str, name: str, target: WheelTarget) -> dict[Version, Link]:
        page = self.page(channel, target.accelerator, name)
        return self._once((channel, name, target), lambda: builds(page, channel, target))

    def requirements_of(self, link: Link) -> tuple[Requirement, ...]:
        return self.requirements(link.url, link.sha256, link.has_metadata, link.metadata_sha256)

    def requirements(
        self, url: str, sha256: str, has_metadata: bool, metadata_sha256: str = ""
    ) -> tuple[Requirement, ...]:
        """What a wheel or sdist requires. Where the index gives its hash, the answer is kept on disk."""

        def read() -> tuple[Requirement, ...]:
            kept = storage.cache_folder() / "metadata" / sha256
            if sha256 and kept.is_file():
                return parse_requirements(kept.read_text("utf-8").splitlines())
            metadata = self._metadata_file(url, metadata_sha256) if has_metadata else b""
            lines = email.message_from_bytes(metadata or self._metadata_inside(url)).get_all(
                "Requires-Dist", []
            )
            requirements = parse_requirements(map(str, lines))
            if sha256:
                storage.write_text(kept, "\n".join(map(str, requirements)))
            return requirements

        return self._once(("metadata", url), read)

    def _metadata_file(self, url: str, sha256: str) -> bytes:
        """Empty if the file is missing, or is not the one that the page promised: cut short, say."""
        reply = self.http.get(f"{url}.metadata")
        if reply.missing or sha256 not in ("", hashlib.sha256(reply.body).hexdigest()):
            return b""
        if not re.search(rb"(?mi)^Name:", reply.body):
            raise Outage(reply.url, "the answer is not a metadata file")
        return reply.body

    def _metadata_inside(self, url: str) -> bytes:
        is_wheel = is_wheel_url(url)
        wanted = re.compile(r"[^/]+\.dist-info/METADATA" if is_wheel else r"[^/]+/PKG-INFO")
        try:
            with self._open_archive(url) as file:
                if urlsplit(url).path.endswith(".tar.gz"):
                    return _read_from_tar(file, wanted)
                with zipfile.ZipFile(file) as archive:
                    return archive.read(next(filter(wanted.fullmatch, archive.namelist())))
        except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, StopIteration, OSError) as error:
            kind = "a wheel" if is_wheel else "an sdist"
            raise Outage(url, f"wrong bytes: the file is not {kind}") from error

    def provided_by(self, url: str) -> set[str] | None:
        """The programs and top-level modules of a wheel. None if only a large download could tell."""
        try:
            with self._open_archive(url, _SMALL_WHEEL) as file, zipfile.ZipFile(file) as archive:
                names = archive.namelist()
                listed = [archive.read(name) for name in names if name.endswith("-info/entry_points.txt")]
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, Outage):
            return None
        programs = re.findall(r"(?m)^\s*([^\s=]+)\s*=", b"".join(listed).decode(errors="replace"))
        programs += [name.rpartition("/")[2] for name in names if ".data/scripts/" in name]
        modules = [re.split(r"[/.]", re.sub(r"^[^/]+\.data/\w+lib/", "", name))[0] for name in names]
        return {*programs, *modules}

    def _open_archive(self, url: str, limit: float = float("inf")) -> IO[bytes]:
        """A file for reading a few parts of. It is downloaded only from a server without ranges."""
        if url.startswith("file:"):
            return path_of(url).open("rb")
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(tempfile.TemporaryFile())
            reply = _present(self.http.download(url, file, _RAW | {"Range": "bytes=0-0"}, limit))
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
            if not zipfile.is_zipfile(file) and is_wheel_url(url):
                raise Outage(url, "wrong bytes: the file is not a wheel")
            file.seek(0)
            digest = file_sha256(file)
        if (etag := reply.headers.get("ETag", "")).startswith('"'):
            storage.write_text(memo, f"{etag} {digest}")
        return digest


def _read_from_tar(file: IO[bytes], wanted: re.Pattern[str]) -> bytes:
    file.seek(0)
    with tarfile.open(fileobj=file) as archive:
        for member in archive:
            if member.isfile() and wanted.fullmatch(member.name):
                return cast(IO[bytes], archive.extractfile(member)).read()
    raise tarfile.ReadError("no metadata")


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
