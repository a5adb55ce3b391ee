"""The torch family, and which of its packages a variable or a file is named after."""

import re

from pinbump.model.companions import KNOWN_COMPANIONS

COMPANIONS = tuple(each.name.removeprefix("torch") for each in KNOWN_COMPANIONS)
_COMPANION = "|".join(COMPANIONS)
PACKAGE = rf"(?:py)?torch(?:{_COMPANION})?"

# Any other word after the package makes it something else: TORCH_CUDA_VERSION, TORCH_NPU_VERSION.
_PIN_WORDS = (
    r"(?:[._-]?(?:version|ver|pinned|pin|ref|branch|commit|sha|hash|id|tag|revision|rev|git"
    r"|nightly|date|release|stable|default|channel|image))"
)
_NAMED = re.compile(rf"(?:.*[._-])?(?:py|lib)?torch(?:[_-]?({_COMPANION}))?{_PIN_WORDS}*")
_SHORT = re.compile(rf"({_COMPANION}){_PIN_WORDS}*")
_ANY_NIGHTLY = re.compile(r"(?:pinned_)?nightly[_-]?(?:version|date|pin)?")
_OTHER_VERSION = re.compile(
    r"(?:^|[\W_])(min|minimum|minimal|max|maximum|oldest|old|lowest|prev|previous|legacy|compat"
    r"|compatibility|first|last|since|next|broken|bad)(?=$|[\W_])"
)


def package_named(name: str) -> str:
    """The package that a name such as PYTORCH_VERSION or VISION_NIGHTLY_VERSION stands for, if any."""
    name = name.lower()
    found = _NAMED.fullmatch(name) or ("nightly" in name and _SHORT.fullmatch(name))
    return f"torch{found[1] or ''}" if found else ""


def package_of_file(file: str) -> str:
    """The package that a file such as pytorch-hash.txt or ci_commit_pins/vision.txt would pin, if any."""
    folder, _, stem = file.lower().removesuffix(".txt").rpartition("/")
    if package := package_named(stem):
        return package
    is_listed = "pin" in folder.rpartition("/")[2] and (_SHORT.fullmatch(stem) or is_any_nightly(stem))
    return package_named(f"torch{stem}") if is_listed else ""


def is_any_nightly(name: str) -> bool:
    """NIGHTLY_VERSION, which does not say whose nightly it is."""
    return bool(_ANY_NIGHTLY.fullmatch(name.lower().removesuffix(".txt")))


def other_version_word(name: str) -> str:
    """The word by which a name says that it is not about today's pin, as in MIN_TORCH_VERSION."""
    found = _OTHER_VERSION.search(name.lower())
    return found[1] if found else ""
