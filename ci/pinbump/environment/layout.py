"""The one project layout that a `reports` folder disturbs."""

import re
from pathlib import Path

_NAMES_ITS_PACKAGES = re.compile(
    r"(?m)^[^#\n]*?(?:\b(?:packages|py[-_]modules|package[-_]dir|ext[-_]modules)\s*[=.\]]|\bpackages\.find\b)"
)
_OTHER_BACKEND = re.compile(r"""(?m)^\s*build-backend\s*=\s*["'](?!setuptools\.)""")


def discovers_packages(folder: Path) -> bool:
    """Whether setuptools would take every folder here for a package, and then refuse to build."""
    files = (folder / name for name in ("pyproject.toml", "setup.cfg", "setup.py"))
    settings = "\n".join(file.read_text("utf-8", "replace") for file in files if file.is_file())
    explicit = _OTHER_BACKEND.search(settings) or _NAMES_ITS_PACKAGES.search(settings)
    return bool(settings) and not explicit and not (folder / "src").is_dir()
