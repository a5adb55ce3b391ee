"""Which of trunk's jobs a job is compared with. Only their names are known, and those vary."""

import re
from collections.abc import Collection

CUT = "..."
_KEPT_CHARS = 97  # of a long name, by GitHub's API

# No Python, CUDA or compiler in use has a version 1.x or 2.x.
_TORCH = re.compile(
    r"(?i)(?<![\d.])(?:[12]\.\d{1,2}(?:\.\d+)?(?:(?:a|rc)\d+)?(?:\.?dev\d+)?|(?:dev)?20\d{6})(?![\d])"
    r"|(?<=torch[-_ @=])[0-9a-f]{7,40}\b"
)
_SHARD = re.compile(
    r"(?i)(?<=, )\d+, \d+(?=[,)])|(?<![\d.])\d+(?:/| of |-?of-?)\d+(?![\d.])|(?<=shard)[-_ ]?\d+"
)
_NUMBER = re.compile(r"(?<=[ (_-])\d{1,3}(?![\w.])")


def is_cut(name: str) -> bool:
    return any(len(part) > _KEPT_CHARS and part.endswith(CUT) for part in (name, *name.split(" / ")))


def partners(name: str, own: Collection[str], trunk: Collection[str]) -> list[str]:
    """Trunk's job of that name, and then its other shards. `own` holds the names on the job's own side."""
    twin = name if name in trunk else _renamed(name, own, trunk)
    if not twin:
        return []
    shard = _without_shard(twin, trunk)
    return [twin, *sorted(each for each in trunk if each != twin and _without_shard(each, trunk) == shard)]


def _renamed(name: str, own: Collection[str], trunk: Collection[str]) -> str:
    """The job that differs only in its shard, its version of torch, or where its name was cut."""
    plain = _without_shard(name, own)
    shards = {each: _without_shard(each, trunk) for each in trunk}
    found = [each for each in trunk if shards[each] == plain]
    wanted = _TORCH.sub("<torch>", plain)
    found = found or [each for each in trunk if _TORCH.sub("<torch>", shards[each]) == wanted]
    if found:
        # Among several versions, the one that the change replaced, or else the newest.
        return max(
            sorted(found),
            key=lambda each: (each not in own, _versions(each), _numbers(each) == _numbers(name)),
        )
    found = [each for each in trunk if (is_cut(name) or is_cut(each)) and _start_alike(name, each)]
    return found[0] if len(found) == 1 else ""


def _versions(name: str) -> list[int]:
    return [int(number) for version in _TORCH.findall(name) for number in re.findall(r"\d+", version)]


def _numbers(name: str) -> list[str]:
    return re.findall(r"\d+", _TORCH.sub("", name))


def _start_alike(one: str, other: str) -> bool:
    shorter, longer = sorted((_TORCH.sub("", each.removesuffix(CUT)) for each in (one, other)), key=len)
    return longer.startswith(shorter)


def _without_shard(name: str, names: Collection[str]) -> str:
    """A bare number is a shard's if the jobs count from 0 or 1 in that place, which versions do not."""
    if _SHARD.search(name):
        return _SHARD.sub("<shard>", name)
    for found in _NUMBER.finditer(name):
        before, after = name[: found.start()], name[found.end() :]
        if f"{before}1{after}" in names:
            run = range(1, int(found[0]) + 1)
            has_second = f"{before}0{after}" in names or f"{before}2{after}" in names
            if has_second and all(f"{before}{number}{after}" in names for number in run):
                return f"{before}<shard>{after}"
    return name
