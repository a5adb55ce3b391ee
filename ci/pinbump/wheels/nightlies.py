"""Nightlies that are too old to be listed. The index shows the newest sixty, and keeps older files a while.

A newer nightly never stands in for one: what broke between the two would fail on both sides, and be excused.
"""

from datetime import date, datetime, timedelta
from urllib.parse import urlsplit

from packaging.version import Version

from pinbump.wheels.index_reader import IndexReader
from pinbump.wheels.pages import Link, Page
from pinbump.wheels.targets import WheelTarget

_DAYS_AFTER_TORCH = (2, 1, 0)  # a companion is built against the newest torch of its day


def nightly_date(version: Version) -> date | None:
    if len(str(version.dev)) != len("YYYYMMDD"):
        return None
    try:
        return datetime.strptime(str(version.dev), "%Y%m%d").date()
    except ValueError:
        return None


def has_expired(version: Version, page: Page) -> bool:
    """Whether this is a nightly from before all that the page lists."""
    listed = [each for each in {link.public for link in page.links} if nightly_date(each)]
    return bool(nightly_date(version) and listed) and version < min(listed)


def oldest_listed(reader: IndexReader, name: str, target: WheelTarget) -> Link | None:
    builds = reader.builds("nightly", name, target)
    versions = [version for version in builds if nightly_date(version)]
    return builds[min(versions)] if versions else None


def find_expired(reader: IndexReader, name: str, version: Version, target: WheelTarget) -> Link | None:
    """The wheel at its old address, which differs from a listed one's only in the version."""
    sibling = oldest_listed(reader, name, target)
    if not sibling or not has_expired(version, reader.page("nightly", target.accelerator, name)):
        return None
    address = urlsplit(sibling.url)
    if sibling.version.public not in address.path:
        return None
    local = f"+{sibling.version.local}" if sibling.version.local else ""
    link = sibling._replace(
        version=Version(f"{version}{local}"),
        href=address._replace(path=address.path.replace(sibling.version.public, str(version))).geturl(),
        sha256="",
        metadata_sha256="",
        listed=False,
    )
    return link if reader.exists(link.url) else None


def expired_beside(reader: IndexReader, name: str, torch: Version, target: WheelTarget) -> list[Link]:
    """A companion's unlisted wheels from the days of this torch. Their metadata says whether they fit."""
    sibling, built = oldest_listed(reader, name, target), nightly_date(torch)
    if not sibling or not built:
        return []
    major, minor = sibling.version.major, sibling.version.minor
    releases = [sibling.version.base_version]
    if minor:
        releases.append(f"{major}.{minor - 1}.0")  # a release may have been cut since
    links = []
    for release in releases:
        for days in _DAYS_AFTER_TORCH:
            version = Version(f"{release}.dev{built + timedelta(days=days):%Y%m%d}")
            link = find_expired(reader, name, version, target)
            if link:
                links.append(link)
    return links
