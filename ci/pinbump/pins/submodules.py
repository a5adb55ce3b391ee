"""Members of the torch family that a repository pins as git submodules."""

import re

from pinbump.pins.mentions import Mention
from pinbump.pins.names import COMPANIONS, PACKAGE, package_named
from pinbump.pins.text_file import TextFile

_SECTION = re.compile(r"""(?m)^[ \t]*\[submodule "(?P<name>[^"\n]*)"\](?P<body>(?:\n(?![ \t]*\[).*|.)*)""")
_PATH = re.compile(r"(?m)^\s*path *= *(\S.*?)\s*$")
# A fork keeps the repository's name. Only under pytorch/ does a bare `vision` or `ao` say what it is.
_URL = re.compile(
    rf"(?im)^\s*url *= *\S*?(?:[/:](?P<package>{PACKAGE})|[/:-]pytorch/(?P<short>{'|'.join(COMPANIONS)}))"
    r"(?:\.git)?/?\s*$"
)


def read_submodules(source: TextFile) -> list[Mention]:
    """`source` is a .gitmodules file. The value of each mention is the submodule's folder."""
    mentions = []
    for section in _SECTION.finditer(source.view):
        url = _URL.search(source.view, *section.span("body"))
        if not url:
            continue
        group = "package" if url["package"] else "short"
        package = package_named(url["package"] or f"torch{url['short']}")
        path = _PATH.search(section["body"])
        folder = path[1] if path else section["name"]
        start = url.start(group)
        obstacle = (
            f"{package} is pinned by the submodule {folder}: check out a commit that suits the new torch"
        )
        mentions.append(
            Mention(
                package,
                "submodule",
                folder,
                source.file,
                source.line_at(start),
                start,
                start,
                obstacle=obstacle,
            )
        )
    return mentions
