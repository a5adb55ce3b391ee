"""Project pages of a simple index, in HTML or JSON, as wheels."""

import json
import re
from dataclasses import dataclass
from functools import cache
from html.parser import HTMLParser
from urllib.parse import unquote, urldefrag, urljoin

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from pinbump.util.text import without_credentials

_WHEEL_NAME = re.compile(r"([^-]+)-([^-]+)(?:-(\d+)[^-]*)?-([^-]+-[^-]+-[^-]+)\.whl")


@dataclass(frozen=True, slots=True)
class Link:
    """A wheel as a page lists it."""

    name: str
    version: Version
    tags: str
    build: int
    page: str
    href: str
    sha256: str = ""
    requires_python: str = ""
    yanked: bool = False
    has_metadata: bool = False

    @property
    def url(self) -> str:
        return without_credentials(urldefrag(urljoin(self.page, self.href)).url)


@dataclass(frozen=True)
class Page:
    url: str
    links: tuple[Link, ...] = ()
    missing_status: int = 0


@cache
def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


def link_to(href: str, page: str, attributes: dict[str, str | None]) -> Link | None:
    """The wheel behind an anchor, or None for anything else."""
    path, _, fragment = href.partition("#")
    found = _WHEEL_NAME.fullmatch(unquote(path.partition("?")[0].rpartition("/")[2]))
    if not found or not (version := _version(found[2])):
        return None
    metadata = attributes.get("data-core-metadata", attributes.get("data-dist-info-metadata", "false"))
    return Link(
        name=canonicalize_name(found[1]),
        version=version,
        tags=found[4],
        build=int(found[3] or 0),
        page=page,
        href=href,
        sha256=fragment[7:].lower() if re.fullmatch(r"sha256=[0-9a-fA-F]{64}", fragment) else "",
        requires_python=attributes.get("data-requires-python") or "",
        yanked="data-yanked" in attributes,
        has_metadata=metadata != "false",
    )


class _Anchors(HTMLParser):
    def __init__(self, url: str) -> None:
        super().__init__()
        self.base = url
        self.found: list[dict[str, str | None]] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a":
            self.found.append(dict(attrs))
        elif tag == "base":
            self.base = urljoin(self.base, dict(attrs).get("href") or "")


def _json_anchors(body: bytes) -> list[dict[str, str | None]]:
    try:
        return [
            {
                "href": f"{file['url'].partition('#')[0]}#sha256={file.get('hashes', {}).get('sha256', '')}",
                "data-requires-python": str(file.get("requires-python") or ""),
                "data-core-metadata": "true" if file.get("core-metadata") else "false",
                **({"data-yanked": ""} if file.get("yanked") else {}),
            }
            for file in json.loads(body)["files"]
        ]
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError("not a project page") from error


def parse_page(body: bytes, url: str, name: str, content_type: str = "") -> Page:
    """Raises ValueError for what is no project page."""
    parser = _Anchors(url)
    if "json" in content_type:
        parser.found = _json_anchors(body)
    else:
        try:
            parser.feed(body.decode("utf-8", "replace"))
        except AssertionError as error:  # html.parser's answer to a stray `<![`
            raise ValueError("not a project page") from error
    links = (link_to(anchor.get("href") or "", parser.base, anchor) for anchor in parser.found)
    return Page(url, tuple(link for link in links if link and link.name == name))
