"""The secrets of this process, and how to take them out of text.

Whatever reads variables, addresses or files tells this module of them. Whatever writes asks it:

- `mask` is for what other programs say, as it comes in and before anything cuts or rewrites it;
- `mask_name` is for test names, which must stay distinct and be run again;
- `mask_document` is for what pinbump itself writes, whose own words must stay whole;
- `with_names` and `with_values` are for stored addresses, which must work again.
"""

import base64
import contextlib
import hashlib
import html
import json
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus, unquote, urlsplit

MASK = "****"
_MARKED = re.compile(r"\*\*\*\*~[0-9a-f]{8}")

_SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|(API|ACCESS|PRIVATE)_?KEY)\d*(_|$)"
    r"|(^|_)(CREDENTIALS?|AUTHORIZATION|WEBHOOK)(_|$)"
    r"|_(KEY|PASS|PWD|PAT|AUTH|JWT|DSN|COOKIE|SECRETS|CONNECTION_STRING)(_?\d+)?$"
)
_NAME_OF_A_SETTING = re.compile(
    r"_(FILE|PATH|DIR|NAME|TYPE|LIMIT|LENGTH|SIZE|COUNT|TTL|TIMEOUT|PROVIDER|HELPER|TOKEN_ID)$"
    r"|(^|_)(CACHE|SORT|PUBLIC|PRIMARY|PARTITION)_KEY$|(^|_)(PAD|BOS|EOS|UNK|SEP|CLS|MASK)_TOKEN$"
)
# Masking one of these would blank out settings, versions and numbers, and hide nothing.
_NO_SECRET = re.compile(
    r"(?is).{0,2}|\d{3}|true|false|yes|off|none|null|auto|enabled|disabled|default"
    r"|v?\d+(\.\d+)+([.+a-z][\w.+]{0,20})?"
)
# One of these may also be a word of pinbump's own, such as `baseline`, or a number in a report.
_ORDINARY = re.compile(r"[A-Za-z][a-z]{1,11}(_[a-z]{2,12}){0,2}|\d{1,11}|.{1,5}")
_RANDOM = re.compile(r"(?=.*[A-Za-z])(?=.*\d)|.*[a-z][A-Z].*[a-z][A-Z]")

_ADDRESS = re.compile(r"://[^\s\"<>]+")
_HOST_AND_PATH = re.compile(r"(localhost|[a-z\d-]+(\.[a-z\d-]+)+)((:|%3A)\d+)?(/|%2F)")
_LOGIN = re.compile(r"(?<=://)[^/\s\"'<>]{1,2000}(?=@)")
_LOGIN_WITHOUT_SECRET = re.compile(rf"git|{_MARKED.pattern}|([^:]*:)?\$\{{[\w.]+\}}")
_VARIABLE = re.compile(r"\$\{([\w.]+)\}")
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])([A-Za-z_][\w.-]{0,80})["']?[ \t]*[:=][ \t]*"""
    r"""(?=("[^"]{0,9000}"|'[^']{0,9000}'|[^\s"']{1,9000}))"""
)

# pytest shortens long values and compares them in parts, so a part of a secret is masked too.
_SHORTEST_PART, _SHORTEST_RANDOM_PART, _SAMPLE = 12, 8, 4
_SHORTEST_SPELLING = 6  # a shorter one would be found inside other words
_ELLIPSES = ("...", "…")
_ELLIPSIS = re.compile(r"\.\.\.|…")


@dataclass
class _Known:
    values: set[str] = field(default_factory=set)
    by_name: dict[str, str] = field(default_factory=dict)  # those that another process can find again
    public: set[str] = field(default_factory=set)
    patterns: "_Patterns | None" = None  # made anew after each change


_known = _Known()
_lock = threading.RLock()


def forget() -> None:
    global _known
    _known = _Known()


def declare(value: str, name: str = "") -> None:
    """Note a secret. With the `name` of its variable, a stored address can hold that name instead."""
    value = value.strip()
    if address := re.fullmatch(r"([\w+]+)://(?:[^/\s]*@)?(\S+?)/*", value):
        note_address(value, name, is_secret=True)
        if address[1] == "file" or not re.search("[/?]", address[2]):
            return
        value, name = address[2], name and f"{name}.0"  # as it stands in a lock, which holds no login
    if _NO_SECRET.fullmatch(value) or (os.path.isabs(value) and os.path.exists(value)):  # noqa: PTH117
        return
    with _lock:
        if value in _known.values and (not name or _known.by_name.get(name) == value):
            return
        _known.values.add(value)
        if name:
            _known.by_name[name] = value
        _known.patterns = None
    if "\n" in value:  # logs are written, and pytest compares, line by line
        for line in value.splitlines():
            declare(line)


def note_public(words: Iterable[str]) -> None:
    """Cell ids, suite names, folders and `known` patterns. A value that is part of one is not masked."""
    with _lock:
        _known.public.update(words)
        _known.patterns = None


def note_variables(variables: Mapping[str, str]) -> None:
    """Note the values whose names say that they are secret, and the credentials of any address."""
    for name, value in variables.items():
        lasting_name = name if os.environ.get(name) == value else ""
        if _says_secret(name, value):
            declare(value, lasting_name)
        elif "://" in value:
            for address in _ADDRESS.findall(value):
                note_address(f"scheme{address}", lasting_name, is_secret="INDEX" in name.upper())


def _says_secret(name: str, value: str) -> bool:
    name = re.sub(r"[.-]|(?<=[a-z])(?=[A-Z])", "_", name).upper()
    is_placeholder = value.upper() in name.split("_")  # POSTGRES_PASSWORD=postgres
    return bool(_SECRET_NAME.search(name)) and not _NAME_OF_A_SETTING.search(name) and not is_placeholder


def note_address(address: str, name: str = "", *, is_secret: bool = False) -> None:
    """Note its login. If it `is_secret`, also the tokens in its path and query, as `name`.1 and so on."""
    try:
        parts = urlsplit(address)
    except ValueError:
        return
    user, password = parts.username or "", parts.password or ""
    user_is_secret = _is_token(user) or (len(user) >= _SHORTEST_SPELLING and not password)  # `git` is not
    for part in (password, user if user_is_secret else ""):
        if "${" not in part:
            declare(unquote(part))
            declare(part)
    if is_secret and parts.scheme != "file":
        for number, piece in enumerate(re.split(r"[/?&=]", f"{parts.path}?{parts.query}"), 1):
            if _is_token(piece):
                declare(piece, name and f"{name}.{number}")


def _is_token(text: str) -> bool:
    return any(len(word) >= _SHORTEST_PART and _RANDOM.match(word) for word in re.split(r"[\W_]", text))


def note_template(text: str) -> None:
    """Note the credentials of the addresses in this text, and the ${NAME}s in them, but for a host's."""
    for word in text.split():
        if "://" in word and "${" not in word:
            note_address(word[word.index("://") - 1 :])
        for found in _VARIABLE.finditer(word):
            value = os.environ.get(found[1], "")
            before = _VARIABLE.sub(lambda each: os.environ.get(each[1], ""), word[: found.start()])
            is_in_login = "://" in before and re.match(r"[^/]*@", word[found.end() :])
            if is_in_login or re.search(r"://.*[/?]", before) or "://" in value:
                declare(value, found[1])


def note_file(text: str, *, is_code: bool = True) -> None:
    """Note what a file assigns to secret names. In code, only what cannot be an expression or a word."""
    for name, written in _ASSIGNMENT.findall(text):
        value = written[1:-1] if written[0] in "\"'" else written
        is_expression = value == written and re.search(r"[(\[{]|^[a-z_]+\.|^\D+$", written)
        is_literal = _RANDOM.match(value) and not is_expression
        if not value.startswith("$") and (is_literal or not is_code):
            note_variables({name: value})
            if "\\n" in value:
                note_variables({name: value.replace("\\n", "\n")})


def is_env_file(name: str) -> bool:
    return bool(re.fullmatch(r"\.env(rc|\..*)?|.*\.env", Path(name).name))


def note_env_files(folder: Path) -> None:
    """Tests and tools load a project's .env files themselves, so their values can turn up anywhere."""
    for path in folder.glob("*.env*"):
        if is_env_file(path.name) and path.is_file():
            with contextlib.suppress(OSError):
                note_file(path.read_text("utf-8-sig", "replace"), is_code=False)


def _spellings(value: str) -> set[str]:
    """The value as Python, JSON, XML, HTML, an address, a shell and HTTP's basic login write it."""
    data = value.encode(errors="replace")

    def escaped(text: str) -> set[str]:
        in_json = {json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]}
        return {text, repr(text)[1:-1], repr(f'"{text}')[2:-1], ascii(text)[1:-1], *in_json}

    found = {twice for once in escaped(value) for twice in escaped(once)}
    found |= {repr(data)[2:-1], value.encode("unicode_escape").decode(), value.replace("'", "'\"'\"'")}
    found |= {quote(data), quote(data, safe=""), quote_plus(data)}
    in_xml = html.escape(value, quote=False)
    found |= {in_xml, in_xml.replace('"', "&quot;"), html.escape(value)}
    found |= {in_xml.replace('"', "&#34;").replace("'", "&#39;")}
    found |= {each.replace("\t", "&#9;") for each in found}
    for lead in range(3):  # base64 spells it in three ways, by the length of what comes before it
        encoded = base64.b64encode(bytes(lead) + data).decode()
        found.add(encoded[(lead * 4 + 2) // 3 : (lead + len(data)) * 4 // 3])
    return found


class _Patterns:
    """What to search for, given the secrets that are known now."""

    def __init__(self, known: _Known) -> None:
        self._public = "\n".join(known.public)
        self.words: dict[str, re.Pattern[str]] = {}  # ordinary ones, masked only where they stand alone
        spellings: set[str] = set()
        for value in known.values:
            alone = re.compile(rf"(?:(?<!\w)|(?<=\\[nt])){re.escape(value)}(?!\w)")
            if not _ORDINARY.fullmatch(value):
                spellings |= set() if value in self._public else _spellings(value)
            elif not alone.search(self._public):
                self.words[value] = alone
                spellings |= {each for each in _spellings(value) - {value} if len(each) >= _SHORTEST_SPELLING}
        self.spellings = sorted(spellings, key=lambda each: (-len(each), each))
        named = [pair for pair in known.by_name.items() if pair[1] in spellings or pair[1] in self.words]
        # The longest first. Of two names for one value, a variable's own comes before a part's.
        self.by_name = sorted(named, key=lambda pair: (-len(pair[1]), "." in pair[0], pair[0]))
        self._samples: dict[str, list[tuple[str, int]]] = {}
        for spelling in self.spellings:
            # A host is no secret, and the lines of a longer value are known each on its own.
            if not _HOST_AND_PATH.match(spelling) and "\n" not in spelling:
                for offset in range(len(spelling) - _SAMPLE + 1):
                    if any(map(str.isalnum, sample := spelling[offset : offset + _SAMPLE])):
                        self._samples.setdefault(sample, []).append((spelling, offset))

    def whole(self, text: str) -> Iterator[tuple[int, int]]:
        for spelling in self.spellings:
            if spelling in text:
                yield from (found.span() for found in re.finditer(re.escape(spelling), text))

    def alone(self, text: str) -> Iterator[tuple[int, int]]:
        for word, pattern in self.words.items():
            if word in text:
                yield from (found.span() for found in pattern.finditer(text))

    def parts(self, text: str) -> Iterator[tuple[int, int]]:
        """Samples are close enough that one lies in any part worth masking. A match is then widened."""
        if not self._samples:
            return
        places = list(range(0, len(text), _SHORTEST_RANDOM_PART - _SAMPLE + 1))
        for found in _ELLIPSIS.finditer(text):
            places += [max(0, found.start() - _SAMPLE), found.end()]
        done = range(0)
        for at in [at for at in places if text[at : at + _SAMPLE] in self._samples]:
            for spelling, offset in () if at in done else self._samples[text[at : at + _SAMPLE]]:
                start = at - _shared(text[max(0, at - offset) : at][::-1], spelling[:offset][::-1])
                end = at + _shared(text[at : at + len(spelling) - offset], spelling[offset:])
                if self._gives_away(text, start, end, spelling):
                    done = range(start, end - _SAMPLE + 1)
                    yield start, end

    def _gives_away(self, text: str, start: int, end: int, spelling: str) -> bool:
        part = text[start:end]
        is_cut_head = spelling.startswith(part) and text.startswith(_ELLIPSES, end)
        is_cut_tail = spelling.endswith(part) and text.endswith(_ELLIPSES, 0, start)
        is_long = len(part) >= (_SHORTEST_RANDOM_PART if _RANDOM.match(part) else _SHORTEST_PART)
        return (is_cut_head or is_cut_tail or is_long) and part not in self._public


def _shared(one: str, other: str) -> int:
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071


def _patterns() -> _Patterns:
    with _lock:
        _known.patterns = _known.patterns or _Patterns(_known)
        return _known.patterns


def _logins(text: str) -> Iterator[tuple[int, int]]:
    if "@" in text:
        for found in _LOGIN.finditer(text):
            if not _LOGIN_WITHOUT_SECRET.fullmatch(found[0]):
                yield found.span()


def _replaced(text: str, spans: list[tuple[int, int]], by: Callable[[str], str] = lambda _: MASK) -> str:
    """Spans that overlap or touch become one mask."""
    if not spans:
        return text
    joined: list[list[int]] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1][1] = max(joined[-1][1], end)
        else:
            joined.append([start, end])
    pieces, done = [], 0
    for start, end in joined:
        pieces += [text[done:start], by(text[start:end])]
        done = end
    return "".join([*pieces, text[done:]])


def mask(text: str) -> str:
    """Another program's text, with no secret, no telling part of one, and no login of any address."""
    patterns = _patterns()
    return _replaced(
        text, [*_logins(text), *patterns.whole(text), *patterns.alone(text), *patterns.parts(text)]
    )


def mask_document(text: str) -> str:
    """pinbump's own text. A secret that is an ordinary word or number is masked only inside an address."""
    patterns = _patterns()
    spans = list(patterns.whole(text))
    if "://" in text:
        for found in _ADDRESS.finditer(text):
            address, at = found[0], found.start()
            logins = [(start, end) for start, end in _logins(address) if ":" in address[start:end]]
            spans += [(at + start, at + end) for start, end in (*logins, *patterns.alone(address))]
    return _replaced(text, spans)


def mask_name(name: str) -> str:
    """A test's name. Each mask bears a mark of what it hides, so that two names stay two."""
    patterns = _patterns()
    spans = [*_logins(name), *patterns.whole(name)]
    if patterns.words and "[" in name:  # elsewhere such a word is the name of a file or a function
        spans += [span for span in patterns.alone(name) if span[0] > name.index("[")]
    return _replaced(name, spans, _marked)


def unmask_name(name: str) -> str:
    """The name that pytest knows, as far as its secrets are those of this process."""
    if MASK not in name:
        return name
    patterns = _patterns()

    def hidden(found: re.Match[str]) -> str:
        return next((s for s in (*patterns.words, *patterns.spellings) if _marked(s) == found[0]), found[0])

    return _MARKED.sub(hidden, name)


@cache
def _marked(secret: str) -> str:
    # Slow to compute and short, so that the mark is of little use for guessing the secret.
    mark = hashlib.pbkdf2_hmac("sha256", secret.encode(errors="replace"), b"pinbump", 20_000, dklen=4)
    return f"{MASK}~{mark.hex()}"


def any_known() -> bool:
    return bool(_known.values)


def is_in(data: bytes) -> bool:
    """Whether a binary file, which cannot be masked, holds a secret. A short one would be there by chance."""
    return any(value.encode(errors="replace") in data for value in tuple(_known.values) if len(value) >= 8)


def whole_part(text: str) -> int:
    """How much of a stream's text can be masked now. The rest may be the start of a secret or a login."""
    end = len(text) - len(re.split(r"\s", text[-4096:])[-1])
    for spelling in _patterns().spellings:
        at = text.find(spelling[0], max(0, end - len(spelling) + 1), end)
        while at >= 0 and not spelling.startswith(text[at : at + len(spelling)]):
            at = text.find(spelling[0], at + 1, end)
        end = end if at < 0 else at
    return end


def with_names(text: str) -> str:
    """The text with ${NAME} in place of each variable's value."""
    patterns = _patterns()
    for name, value in patterns.by_name:
        variable = f"${{{name}}}"
        if value not in patterns.words:
            # An index's pages may spell the symbols in its own address either way.
            for spelling in (value, quote(value, safe="", errors="replace")):
                text = text.replace(spelling, variable)
        elif value in text:
            text = _in_addresses(text, partial(patterns.words[value].sub, variable))
    return text


def _in_addresses(text: str, convert: Callable[[str], str]) -> str:
    return _ADDRESS.sub(lambda found: convert(found[0]), text)


def with_values(text: str) -> str:
    """The reverse of `with_names`. A variable that is not set stays as it is."""
    for name in names_in(text):
        declare(os.environ.get(name, ""), name)
    return _VARIABLE.sub(lambda found: _known.by_name.get(found[1]) or os.getenv(found[1]) or found[0], text)


def names_in(text: str) -> list[str]:
    """The variables that a text with names needs."""
    return sorted({name.partition(".")[0] for name in _VARIABLE.findall(text)})


def mask_json(text: str) -> str:
    """A JSON document, masked string by string so that it stays valid."""
    if mask_document(text) == text:
        return text
    document = in_strings(json.loads(text), lambda string: mask_document(with_names(string)))
    return json.dumps(document, indent=1 if text.startswith("{\n") else None) + "\n"


def in_strings(value: Any, convert: Callable[[str], str]) -> Any:
    """A JSON or TOML value with each string converted, so that no escape or number is ever damaged."""
    if isinstance(value, str):
        return convert(value)
    if isinstance(value, dict):
        return {convert(key): in_strings(item, convert) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [in_strings(item, convert) for item in value]
    return value
