"""HTTP for indexes: bounded in time, and telling a missing page from an outage."""

import hashlib
import io
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import IO
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

import requests
import urllib3
from requests.adapters import HTTPAdapter

from pinbump import __version__
from pinbump.util import secrets
from pinbump.util.text import without_credentials
from pinbump.wheels.access import Access

CONNECTIONS = 8
_RETRY = urllib3.Retry(
    total=3,
    read=1,
    backoff_factor=0.2,
    status_forcelist=(429, 500, 502, 503, 504),
    raise_on_status=False,
    retry_after_max=30,
)
# PyTorch's index answers 403 for a page that does not exist.
_MISSING = (403, 404, 410)
_PAGE_LIMIT = 256 << 20
_SLOWEST_BYTES_PER_SECOND = 20_000


class Outage(Exception):
    """An index did not answer properly. Nothing is known of what it holds."""

    def __init__(self, url: str, cause: str) -> None:
        super().__init__(f"index outage at {without_credentials(url)}: {cause}")


@dataclass(frozen=True)
class Reply:
    status: int
    url: str
    headers: Mapping[str, str]
    body: bytes = b""

    @property
    def missing(self) -> bool:
        return self.status in _MISSING


class Http:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._session = requests.Session()
        self._session.headers["User-Agent"] = f"pinbump/{__version__}"
        self._session.cert = access.client_cert or None
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(max_retries=_RETRY, pool_maxsize=CONNECTIONS * 2))

    def get(self, url: str, headers: Mapping[str, str] | None = None) -> Reply:
        body = io.BytesIO()
        reply = self.download(url, body, headers, limit=_PAGE_LIMIT)
        return Reply(reply.status, reply.url, reply.headers, body.getvalue())

    def download(
        self, url: str, into: IO[bytes], headers: Mapping[str, str] | None = None, limit: float = float("inf")
    ) -> Reply:
        if url.startswith("file:"):
            return _read_local(url, into.write)
        # urllib3 retries up to the headers. A body that breaks off gets its second try here.
        for last_try in (False, True):
            into.seek(0)
            into.truncate()
            with self._open(url, headers or {}) as response:
                try:
                    if response.ok:
                        self._drain(response, into.write, limit)
                    break
                except urllib3.exceptions.HTTPError as error:
                    if last_try or isinstance(error, urllib3.exceptions.TimeoutError):
                        raise Outage(url, self._explain(error)) from error
        return Reply(response.status_code, without_credentials(response.url), response.headers)

    def exists(self, url: str) -> bool:
        if url.startswith("file:"):
            return path_of(url).is_file()
        with self._open(url, {"Range": "bytes=0-0"}) as response:
            return response.ok

    def size(self, url: str) -> int | None:
        """In bytes, without a download. None if the server does not say."""
        if url.startswith("file:"):
            return path_of(url).stat().st_size if path_of(url).is_file() else None
        with self._open(url, {"Range": "bytes=0-0", "Accept-Encoding": "identity"}) as response:
            size = response.headers.get(
                "Content-Range" if response.status_code == 206 else "Content-Length", ""
            )
            return int(whole) if response.ok and (whole := size.rpartition("/")[2]).isdigit() else None

    def _open(self, url: str, headers: Mapping[str, str]) -> requests.Response:
        parts = urlsplit(url)
        trusted = {re.sub(r"^\w+://", "", host) for host in self._access.trusted_hosts}
        try:
            response = self._session.get(
                self._access.with_credentials(url),
                headers=dict(headers),
                stream=True,
                timeout=self._access.timeout,
                verify=not trusted & {parts.hostname, parts.netloc} and (self._access.ca_bundle or True),
                proxies=dict.fromkeys(("http", "https"), self._access.proxy) if self._access.proxy else None,
            )
        except OSError as error:
            raise Outage(url, self._explain(error)) from error
        if response.ok or response.status_code in (*_MISSING, 416):
            return response
        response.close()
        advice = "; check the index's credentials" if response.status_code in (401, 407) else ""
        raise Outage(url, f"HTTP {response.status_code} {response.reason}{advice}")

    def _drain(self, response: requests.Response, write: Callable[[bytes], object], limit: float) -> None:
        started, size = time.monotonic(), 0
        while chunk := response.raw.read1(1 << 20, decode_content=True):
            write(chunk)
            size += len(chunk)
            if size > limit:
                raise Outage(response.url, f"the answer is larger than {limit:,.0f} bytes")
            if time.monotonic() - started > 2 * self._access.timeout + size / _SLOWEST_BYTES_PER_SECOND:
                raise Outage(response.url, "the answer stalled: it arrives too slowly")

    def _explain(self, error: Exception) -> str:
        text = secrets.mask(repr(error))
        if re.search("timed out|Timeout", text):
            return f"timed out: the server stalled for {self._access.timeout:g} s"
        if re.search("IncompleteRead|RemoteDisconnected|reset by peer|Connection (broken|aborted)", text):
            return "the connection was cut before the answer ended"
        reason = re.search(r"\[(?:Errno|WinError|SSL:) [^\]]*\] ?([^'\"()]+)", text)
        through = " through the proxy" if "ProxyError" in text else ""
        return f"cannot connect{through}: {reason[1].strip() if reason else text[:300]}"


def file_sha256(file: IO[bytes]) -> str:
    digest = hashlib.sha256()
    while chunk := file.read(1 << 20):
        digest.update(chunk)
    return digest.hexdigest()


def path_of(file_url: str) -> Path:
    return Path(url2pathname(urlsplit(file_url).path))


def _read_local(url: str, write: Callable[[bytes], object]) -> Reply:
    path = path_of(url)
    if (path / "index.html").is_file():
        path /= "index.html"
    try:
        if path.is_dir():
            anchors = "".join(f'<a href="{escape(quote(file.name))}"></a>' for file in path.iterdir())
            write(f"<html>{anchors}</html>".encode())
        else:
            with path.open("rb") as file:
                while chunk := file.read(1 << 20):
                    write(chunk)
    except (FileNotFoundError, NotADirectoryError):
        return Reply(404, url, {})
    except OSError as error:
        raise Outage(url, str(error.strerror)) from error
    return Reply(200, url, {})
