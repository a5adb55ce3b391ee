"""Project pages of a simple index, in HTML or JSON, as links to wheels and sdists.

pypi-simple reads both. It is imported late, since most commands read no page and it is slow to import.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from pinbump.util.text import without_credentials

_WHEEL_NAME = re.compile(r"([^-]+)-([^-]+)(?:-(\d+)[^-]*)?-([^-]+-[^-]+-[^-]+)\.whl")
_SDIST_NAME = re.compile(r"(.+)-([^-]+)\.(?:tar\.gz|zip)")
_SHA256 = re.compile(r"sha256=[0-9a-fA-F]{64}")
_Anchor = tuple[str, Mapping[str, object]]  # an address, and the attributes that go with it in HTML


class Link(NamedTuple):
    """A file as a page lists it. A plan makes tens of thousands, and a tuple is the quickest to make."""

    name: str
    version: Version
    tags: str  # empty for an sdist
    build: int
    page: str
    href: str
    sha256: str = ""
    requires_python: str = ""
    yanked: bool = False
    has_metadata: bool = False
    metadata_sha256: str = ""
    obsolete: bool = False  # like a yanked file, it is taken only if it is asked for exactly
    listed: bool = True

    @property
    def public(self) -> Version:
        """The version without its local tag."""
        return _public(self.version)

    @property
    def url(self) -> str:
        return without_credentials(urldefrag(urljoin(self.page, self.href)).url)


@dataclass(frozen=True)
class Page:
    url: str
    links: tuple[Link, ...] = ()  # to wheels
    sdists: tuple[Link, ...] = ()
    missing_status: int = 0


class CutShort(ValueError):
    """The page stops before its end. Pages list old versions first, so `latest` would be an old one."""


@cache
def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


@cache
def _public(version: Version) -> Version:
    return Version(version.public)


def is_wheel_url(url: str) -> bool:
    """Of a link's address. On a JSON page that need not end in the file's name."""
    return not urlsplit(url).path.endswith((".tar.gz", ".zip"))


def link_to(href: str, page: str, attributes: Mapping[str, object]) -> Link | None:
    """The wheel or sdist behind an anchor, or None for anything else."""
    path, _, fragment = href.partition("#")
    filename = str(attributes.get("filename") or unquote(path.partition("?")[0].rpartition("/")[2]))
    wheel = _WHEEL_NAME.fullmatch(filename)
    found = wheel or _SDIST_NAME.fullmatch(filename)
    version = _version(found[2]) if found else None
    if not found or not version:
        return None
    metadata = attributes.get("data-core-metadata", attributes.get("data-dist-info-metadata", "false"))
    return Link(
        name=canonicalize_name(found[1]),
        version=version,
        tags=wheel[4] if wheel else "",
        build=int(wheel[3] or 0) if wheel else 0,
        page=page,
        href=href,
        sha256=_sha256_in(fragment),
        requires_python=str(attributes.get("data-requires-python", "")),
        yanked="data-yanked" in attributes,
        has_metadata=metadata != "false",
        metadata_sha256=_sha256_in(str(metadata)),
    )


def _sha256_in(text: str) -> str:
    return text.removeprefix("sha256=").lower() if _SHA256.fullmatch(text) else ""


def _is_whole(html: str) -> bool:
    """A proxy or a half-written mirror can cut a page and still give its length correctly."""
    html = html.lower()
    if "</html" in html or "</body" in html:
        return True
    if "<html" in html or "<body" in html:
        return False
    # A bare list of links has no end to look for, so only a broken tag shows.
    return "<a" in html and html.rfind("<") < html.rfind(">")


def _html_anchors(body: bytes) -> Iterator[_Anchor]:
    from pypi_simple import parse_links_stream  # four times as quick as its ProjectPage.from_html

    html = body.decode("utf-8", "replace")
    if not _is_whole(html):
        raise CutShort
    for anchor in parse_links_stream([html]):
        yield anchor.url, anchor.attrs


def _json_anchors(body: bytes, name: str) -> Iterator[_Anchor]:
    from pypi_simple import ProjectPage

    document = {"name": name, "meta": {"api-version": "1.0"}, **json.loads(body)}
    for file in ProjectPage.from_json_data(document).packages:
        attributes = {"filename": file.filename, "data-requires-python": file.requires_python or ""}
        if file.has_metadata:
            attributes["data-core-metadata"] = f"sha256={(file.metadata_digests or {}).get('sha256', '')}"
        if file.is_yanked:
            attributes["data-yanked"] = ""
        yield f"{file.url.partition('#')[0]}#sha256={file.digests.get('sha256', '')}", attributes


def parse_page(body: bytes, url: str, name: str, content_type: str = "") -> Page:
    """Raises ValueError for what is no project page."""
    from pypi_simple import UnsupportedRepoVersionError

    try:
        anchors = list(_json_anchors(body, name) if "json" in content_type else _html_anchors(body))
    except (AssertionError, TypeError, UnsupportedRepoVersionError) as error:
        # The first is html.parser's answer to a stray `<![`.
        raise ValueError("not a project page") from error
    wheels, sdists = [], []
    for href, attributes in anchors:
        link = link_to(href, url, attributes)
        if not link or link.name != name:
            continue
        if link.tags:
            wheels.append(link)
        else:
            sdists.append(link)
    return Page(url, tuple(wheels), tuple(sdists))
