"""The files and variables in which pip and uv keep their settings."""

import configparser
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import platformdirs

from pinbump.formats.declared import workspace_root
from pinbump.util.errors import InputError
from pinbump.util.pyproject import read_pyproject, read_toml, table_at


def pip_settings(env: Mapping[str, str]) -> dict[str, str]:
    name = "pip.ini" if sys.platform == "win32" else "pip.conf"
    site = platformdirs.site_config_dir("pip", appauthor=False, multipath=True).split(os.pathsep)
    user = [
        Path.home() / ".pip",
        Path(env.get("XDG_CONFIG_HOME") or Path.home() / ".config", "pip"),
        platformdirs.user_config_path("pip", False, roaming=True),
    ]
    files = [Path(str(folder), name) for folder in (*site, "/etc", *user, sys.prefix)]
    if given := env.get("PIP_CONFIG_FILE"):
        files = [] if given == os.devnull else [*files, Path(given)]
    parser = configparser.RawConfigParser()
    try:
        parser.read(files, encoding="utf-8-sig")
    except (configparser.Error, UnicodeError) as error:
        file = getattr(error, "source", "a pip configuration file")
        raise InputError(
            f"{file} cannot be parsed, and it may name your mirror. Fix that file first."
        ) from None
    settings = {
        key: value
        for section in ("global", "install")
        if section in parser
        for key, value in parser.items(section)
    }
    settings |= {key[4:].lower(): value for key, value in env.items() if key.startswith("PIP_") and value}
    return {key.replace("_", "-"): value for key, value in settings.items()}


def uv_settings(project: Path, env: Mapping[str, str]) -> list[dict[str, Any]]:
    """The contents of each of uv's configuration files, the one that wins first."""
    return [*projects_uv_settings(project, env), *users_uv_settings(env)]


def projects_uv_settings(project: Path, env: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    if given := env.get("UV_CONFIG_FILE"):
        yield _from_folder(read_toml(Path(given)), Path(given).absolute().parent)
    root = workspace_root(project)
    for folder in (root, *root.parents):
        tables = [read_toml(folder / "uv.toml"), table_at(read_pyproject(folder), "tool", "uv")]
        if any(tables):
            yield from (_from_folder(table, folder) for table in tables)
            return


def users_uv_settings(env: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    if env.get("UV_NO_CONFIG", "").lower() in ("1", "true") or env.get("UV_CONFIG_FILE"):
        return
    user = env.get("APPDATA") or env.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    system = env.get("PROGRAMDATA") or env.get("XDG_CONFIG_DIRS") or "/etc/xdg"
    for base in (user, *system.split(os.pathsep), "/etc"):
        yield _from_folder(read_toml(Path(base, "uv", "uv.toml")), Path(base, "uv"))


def as_address(place: str, folder: Path) -> str:
    """An index's URL, or that of a path which starts at `folder`."""
    return place if not place or "://" in place else (folder / Path(place).expanduser()).resolve().as_uri()


def _from_folder(settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The settings, with the paths of their indexes made into addresses."""
    located = dict(settings)
    for key, value in settings.items():
        if key in ("url", "index-url"):
            located[key] = as_address(value, folder)
        elif key in ("extra-index-url", "find-links"):
            located[key] = [as_address(place, folder) for place in value]
        elif key == "index":
            located[key] = [_from_folder(index, folder) for index in value]
        elif key == "pip":
            located[key] = _from_folder(value, folder)
    return located
