"""GitHub's REST API for one repository, with its paging and its rate limits."""

import os
import re
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter

from pinbump import __version__
from pinbump.github.runner import WorkflowRun
from pinbump.util import secrets
from pinbump.util.errors import PinbumpError
from pinbump.util.text import one_line

Json = dict[str, Any]

# Not POST: one that failed late may have worked, and a second would post twice.
_RETRY = urllib3.Retry(
    total=3,
    backoff_factor=0.2,
    allowed_methods=("GET", "PATCH"),
    status_forcelist=(500, 502, 503, 504),
    raise_on_status=False,
    respect_retry_after_header=False,
)
_RATE_LIMIT_WAITS = 3
_LONGEST_WAIT = 300
_MOST_PAGES = 200


class ApiError(PinbumpError):
    def __init__(self, message: str, http_status: int = 0) -> None:
        super().__init__(message)
        self.http_status = http_status


class TooLarge(ApiError):
    pass


class Forbidden(ApiError):
    """The token lacks the permission, as a fork's does."""


class _Session(requests.Session):
    """Keeps the token in a redirect only if the repository has moved, and adds no login from a .netrc."""

    def rebuild_auth(self, prepared_request: requests.PreparedRequest, response: requests.Response) -> None:
        old, new = response.request.url or "", prepared_request.url or ""
        api = re.match(r".*?/repos(?=/|itories/)", old)
        if not api or not new.startswith((f"{api[0]}/", f"{api[0]}itories/")):
            prepared_request.headers.pop("Authorization", None)


@dataclass
class Api:
    root: str  # the repository's own address in the API
    token: str = field(repr=False)
    sleep: Callable[[float], None] = time.sleep

    @classmethod
    def of(cls, run: WorkflowRun) -> "Api":
        return cls(f"{run.api}/repos/{run.repository}", os.environ.get("GITHUB_TOKEN", ""))

    def __post_init__(self) -> None:
        self._session = _Session()
        self._session.auth = self._authorize  # as `auth`, so that a .netrc cannot replace it
        self._session.headers.update(
            {
                "Accept": "application/vnd.github+json",
                "User-Agent": f"pinbump/{__version__}",
                "X-GitHub-Api-Version": "2022-11-28",
            }
        )
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(max_retries=_RETRY))

    def send(self, method: str, path: str, **fields: object) -> Json:
        masked = secrets.in_strings(fields, secrets.mask_document)
        answer: Json = _body(self._request(method, f"{self.root}/{path}", json=masked))
        return answer

    def get(self, path: str) -> Json:
        answer: Json = _body(self._request("GET", f"{self.root}/{path}"))
        return answer

    def login(self) -> str:
        """Whose token it is. Empty for a workflow's, which may not ask."""
        try:
            return str(_body(self._request("GET", f"{self.root.rpartition('/repos/')[0]}/user"))["login"])
        except ApiError as error:
            if error.http_status in (403, 404):
                return ""
            raise

    def download(self, path: str, file: Path, limit: int) -> None:
        """Save what an address leads to. The file exists only once it is whole."""
        partial = file.with_suffix(f".{uuid.uuid4().hex}.partial")
        try:
            with (
                self._request("GET", f"{self.root}/{path}", stream=True) as response,
                partial.open("wb") as out,
            ):
                for chunk in response.iter_content(1 << 20):
                    out.write(chunk)
                    if out.tell() > limit:
                        raise TooLarge(f"GET /{path}: more than {limit:,} bytes")
            partial.replace(file)
        except requests.RequestException as error:
            raise ApiError(f"GET /{path}: the download broke off ({type(error).__name__})") from None
        finally:
            partial.unlink(missing_ok=True)

    def each(self, path: str, under: str = "", **query: str) -> Iterator[Json]:
        """Every item of a list. Some lists come inside an object, `under` a key."""
        response = self._request("GET", f"{self.root}/{path}", params={**query, "per_page": "100"})
        for _ in range(_MOST_PAGES):
            yield from _body(response)[under] if under else _body(response)
            if not (url := response.links.get("next", {}).get("url")):
                return
            if url.split("/")[:3] != self.root.split("/")[:3]:
                raise ApiError(f"the next page of {path} is on another host, which must not get the token")
            response = self._request("GET", url)
        raise ApiError(f"{path} has more than {_MOST_PAGES} pages")

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self.token}"
        return request

    def _request(self, method: str, url: str, **options: Any) -> requests.Response:
        doing = f"{method} {url.removeprefix(self.root)}"
        for waits in range(_RATE_LIMIT_WAITS + 1):
            try:
                response = self._session.request(method, url, timeout=30, **options)
            except requests.RequestException as error:
                raise ApiError(f"{doing}: GitHub did not answer ({type(error).__name__})") from None
            if response.ok:
                return response
            if (seconds := _wait_asked(response, waits)) is None:
                kind = Forbidden if response.status_code == 403 else ApiError
                # A redirect leads to a signed address, which its server may quote.
                said = "" if response.history else one_line(response.text, 300)
                raise kind(f"{doing}: HTTP {response.status_code} {said}".rstrip(), response.status_code)
            if seconds > _LONGEST_WAIT or waits == _RATE_LIMIT_WAITS:
                break
            self.sleep(seconds)
        raise ApiError(f"{doing}: GitHub's rate limit holds for another {seconds:.0f} s")


def _wait_asked(response: requests.Response, waits: int) -> float | None:
    """The seconds that a rate limit asks for, in the order that GitHub gives. None if it is not one."""
    headers = response.headers
    if response.status_code not in (403, 429):
        return None
    if headers.get("retry-after", "").isdigit():
        return int(headers["retry-after"])
    if headers.get("x-ratelimit-remaining") == "0" and headers.get("x-ratelimit-reset", "").isdigit():
        return max(0, int(headers["x-ratelimit-reset"]) - time.time()) + 1
    return 60 * 2.0**waits if response.status_code == 429 or "rate limit" in response.text else None


def _body(response: requests.Response) -> Any:
    try:
        return response.json()
    except ValueError as error:
        raise ApiError(f"{response.url.partition('?')[0]} did not answer with JSON") from error
