"""How this user reaches the indexes: their mirror, proxy and certificates, and nothing else ambient."""

import contextlib
import os
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit, urlunsplit
from urllib.request import url2pathname

from pinbump.matrix.install_steps import flatten, parse_step
from pinbump.model.settings import Indexes, Matrix
from pinbump.util import secrets, storage
from pinbump.util.errors import InputError
from pinbump.util.pyproject import PYPROJECT
from pinbump.wheels.installer_settings import pip_settings, uv_settings

NEEDS_INDEX_HTML = (
    "uv reads a folder in place of PyPI only if each package's folder has an index.html. "
    "Add those, or serve the folder with `python -m http.server`"
)
_CHANNEL_PATHS = {"release": "", "test": "/test", "nightly": "/nightly"}
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")


@dataclass(frozen=True)
class Access:
    """The URLs here may hold credentials, so this value is never stored or shown."""

    pytorch: str
    pypi: str
    timeout: float
    ca_bundle: str = ""
    client_cert: str = ""
    proxy: str = ""
    trusted_hosts: tuple[str, ...] = ()
    logins: tuple[str, ...] = ()  # other addresses with credentials, from the install steps

    def __post_init__(self) -> None:
        secrets.note_address(self.pytorch, "indexes.pytorch", is_secret=True)
        secrets.note_address(self.pypi, "indexes.pypi", is_secret=True)
        for address in (self.proxy, *self.logins):
            secrets.note_address(address)

    def index_url(self, channel: str, accelerator: str) -> str:
        return self.pypi if channel == "pypi" else f"{self.pytorch}{_CHANNEL_PATHS[channel]}/{accelerator}"

    def with_credentials(self, url: str) -> str:
        """Give a URL its ${NAME}s' values, and the login of the index on the same scheme, host and port."""
        url = secrets.with_values(url)
        parts = urlsplit(url)
        indexes = sorted(
            map(urlsplit, (self.pytorch, self.pypi)), key=lambda i: not parts.path.startswith(i.path)
        )
        for index in (*indexes, *map(urlsplit, self.logins)):
            if (index.scheme, index.netloc.rpartition("@")[2].lower()) == (
                parts.scheme,
                parts.netloc.lower(),
            ):
                return urlunsplit(parts._replace(netloc=index.netloc))
        return url


def note_secrets(matrix: Matrix) -> None:
    """Note those in the matrix, in the requirements that it installs and in the project's own settings."""
    suites = (*matrix.suites, *matrix.checks)
    names = [each.id for each in matrix.cells] + [each.name for each in suites]
    folders = (matrix.project, storage.cache_folder(), Path.home(), tempfile.gettempdir())
    known = [f"{each.test} {each.cause}" for each in matrix.policy.known]
    secrets.note_public([*names, *map(str, folders), *known])
    for variables in (*matrix.cell_env.values(), *(suite.env for suite in suites)):
        secrets.note_variables(variables)
    secrets.note_env_files(matrix.project)
    for file in (matrix.path, matrix.project / PYPROJECT):
        with contextlib.suppress(OSError):
            secrets.note_template(text := file.read_text("utf-8", "replace"))
            secrets.note_file(text)
    own = [parse_step(text) for cell in matrix.cells for text in cell.pin.install]
    for step in dict.fromkeys([*matrix.install, *own]):
        secrets.note_template("\n".join(flatten(step.requirements, matrix.project)))


def find_access(indexes: Indexes, project: Path) -> Access:
    try:
        access = _read_access(indexes, project, os.environ)
        urlsplit(access.pypi), urlsplit(access.proxy)
    except (AttributeError, TypeError, ValueError):  # their own words could show a password
        raise InputError(
            "an index or proxy setting of pip or uv is malformed. Check their variables and files."
        ) from None
    if lacks_index_html(f"{access.pypi}/pytest"):  # every cell installs pytest
        raise InputError(f"{access.pypi}/pytest: {NEEDS_INDEX_HTML}.")
    return access


def lacks_index_html(url: str) -> bool:
    if not url.startswith("file:"):
        return False
    folder = Path(url2pathname(urlsplit(url).path))
    return folder.is_dir() and not (folder / "index.html").is_file()


def _read_access(indexes: Indexes, project: Path, env: Mapping[str, str]) -> Access:
    pip, uv = pip_settings(env), list(uv_settings(project, env))
    insecure = [host for settings in uv for host in settings.get("allow-insecure-host", [])]
    certificates = (pip.get("cert"), env.get("SSL_CERT_FILE"), env.get("REQUESTS_CA_BUNDLE"))
    has_proxy = any(name.lower() in _PROXY_VARIABLES and value for name, value in env.items())
    uv_proxy = next((s[key] for s in uv for key in ("https-proxy", "http-proxy") if key in s), "")
    return Access(
        pytorch=indexes.pytorch,
        pypi=indexes.pypi or _mirror(pip, uv, env) or public_pypi(),
        timeout=indexes.timeout,
        ca_bundle=next(filter(None, certificates), ""),
        client_cert=env.get("SSL_CLIENT_CERT") or pip.get("client-cert", ""),
        proxy="" if has_proxy else uv_proxy or pip.get("proxy", ""),
        trusted_hosts=(
            *pip.get("trusted-host", "").split(),
            *env.get("UV_INSECURE_HOST", "").split(),
            *insecure,
        ),
    )


def public_pypi() -> str:
    from pypi_simple import PYPI_SIMPLE_ENDPOINT  # slow to import, and often not needed

    return PYPI_SIMPLE_ENDPOINT.rstrip("/")


def _mirror(pip: dict[str, str], uv: list[dict[str, Any]], env: Mapping[str, str]) -> str:
    """The user's default index. Extra indexes are left out: they are how the wrong torch gets in."""
    named = [env.get(name, "") for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL")]
    for settings in uv:
        defaults = (index for index in settings.get("index", []) if index.get("default"))
        named += [f"{index.get('name', 'default')}={index.get('url', '')}" for index in defaults]
        named += [settings.get("pip", {}).get("index-url", ""), settings.get("index-url", "")]
    chosen = next(filter(None, [*named, pip.get("index-url")]), "").strip().rstrip("/")
    name, url = found.groups() if (found := re.fullmatch(r"([\w.-]+)=(.+)", chosen)) else ("", chosen)
    if url and "://" not in url:
        return Path(url).absolute().as_uri()
    prefix = f"UV_INDEX_{re.sub(r'[^A-Za-z0-9]', '_', name).upper()}"
    login = [quote(env.get(f"{prefix}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD")]
    return url.replace("://", f"://{':'.join(login)}@", 1) if any(login) and "@" not in url else url
