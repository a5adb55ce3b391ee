"""The Python in a notebook, with the place that each cell has in the file."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

_SOURCE = re.compile(r'(?<!\\)"source"\s*:\s*')
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_RUNS_ITS_BODY = re.compile(r"\s*%%(time|timeit|capture|prun)\b")
_TIMED = re.compile(r"(?m)^([ \t]*)%time(?:it)?[ \t]+(?![-\s])")
_MAGIC = re.compile(r"(?m)^([ \t]*)(?:(\w[\w, ]*=[ \t]*)?[%!](?:.*\\\n)*.*|\?.*|[\w.]+\?\??[ \t]*)$")
_AUTOMAGIC = re.compile(r"(?m)^(pip|conda|cd|ls|cat|pwd|mkdir) +[^=(\s].*")


class CodeCell(NamedTuple):
    source: str
    strings: list[tuple[int, int]]  # where each of the JSON strings that make it up starts and ends
    lines: list[int]  # for each line of the source, the line of the file

    def without_magics(self) -> str:
        """Plain Python, with as many lines."""
        if self.source.lstrip().startswith("%%") and not _RUNS_ITS_BODY.match(self.source):
            return ""
        source = _AUTOMAGIC.sub("", _TIMED.sub(r"\1", self.source))
        return _MAGIC.sub(
            lambda found: f"{found[1]}{found[2] or ''}..." + "\n" * found[0].count("\n"), source
        )


def code_cells(text: str) -> Iterator[CodeCell]:
    """Raises ValueError if the text is no notebook."""
    try:
        notebook = json.loads(text)
        language = notebook.get("metadata", {}).get("kernelspec", {}).get("language", "python")
        cells = [(cell["cell_type"], cell["source"]) for cell in notebook["cells"]]
    except (LookupError, TypeError, AttributeError):
        raise ValueError("it is no notebook of format 4") from None
    decoder, keys = json.JSONDecoder(), _SOURCE.finditer(text)
    line, counted = 1, 0
    for kind, source in cells:
        # Metadata and outputs may have a key of the same name.
        start = next(key.end() for key in keys if decoder.raw_decode(text, key.end())[0] == source)
        if kind != "code" or not str(language).lower().startswith("python"):
            continue
        strings = list(_STRING.finditer(text, start, decoder.raw_decode(text, start)[1]))
        lines: list[int] = []
        for string in strings:
            line, counted = line + text.count("\n", counted, string.start()), string.start()
            lines += [line] * json.loads(string[0]).count("\n")
        yield CodeCell("".join(source), [string.span() for string in strings], [*lines, line])
