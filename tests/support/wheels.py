import atexit
import base64
import hashlib
import io
import shutil
import sys
import tarfile
import tempfile
import zipfile
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement


@dataclass(frozen=True)
class WheelFile:
    name: str
    filename: str
    data: bytes
    metadata: bytes = b""

    @property
    def sha256(self):
        return hashlib.sha256(self.data).hexdigest()


def pack(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in files.items():
            archive.writestr(zipfile.ZipInfo(path), content)
    return buffer.getvalue()


def _wheel(name, version, tag, files):
    stem = f"{name.replace('-', '_')}-{version}"
    info = f"{stem}.dist-info"
    files = {path: c.encode() if isinstance(c, str) else c for path, c in files.items()}
    files[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n".encode()
    digests = {p: base64.urlsafe_b64encode(hashlib.sha256(c).digest()).rstrip(b"=") for p, c in files.items()}
    record = "".join(f"{p},sha256={digests[p].decode()},{len(c)}\n" for p, c in files.items())
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n"
    return WheelFile(name, f"{stem}-{tag}.whl", pack(files), files[f"{info}/METADATA"])


def wheel(name, version, requires=(), code="", tag="py3-none-any", files=None):
    module = name.replace("-", "_")
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Dist: {requirement}" for requirement in requires]
    contents = {
        f"{module}/__init__.py": f"__version__ = {version!r}\n{code}\n",
        f"{module}-{version}.dist-info/METADATA": "\n".join(lines) + "\n",
    }
    return _wheel(name, version, tag, contents | (files or {}))


def torch(version, requires=(), code="", tag="py3-none-any", cuda=None):
    """A torch of a few lines. Its local tag sets its build, unless `cuda` is given."""
    local = version.partition("+")[2]
    cuda = cuda or (f"{local[2:-1]}.{local[-1]}" if local.startswith("cu") else None)
    hip = local.removeprefix("rocm") if local.startswith("rocm") else None
    commit = hashlib.sha1(version.encode()).hexdigest()
    files = {
        "torch/version.py": f"cuda = {cuda!r}\nhip = {hip!r}\ngit_version = {commit!r}\n",
        "torch/cuda.py": "import os\ndef is_available(): return 'NO_GPU' not in os.environ\n",
    }
    return wheel("torch", version, requires, f"from torch import cuda, version\n{code}", tag, files)


@cache
def runner_wheels():
    """The real pytest and xdist, packed again from this environment, so that no test needs PyPI.

    Their code lies in one folder that the wheels point to. Compiling it in each cell doubles a test's time.
    """
    shared = Path(tempfile.mkdtemp(prefix="pinbump-runner-"), "site-packages")
    atexit.register(shutil.rmtree, shared.parent, ignore_errors=True)
    wheels, pending = {}, ["pytest", "pytest-xdist"]
    while pending:
        distribution = metadata.distribution(pending.pop())
        name = distribution.name.lower().replace("_", "-")
        if name in wheels:
            continue
        needs = map(Requirement, distribution.requires or [])
        pending += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
        info = f"{name.replace('-', '_')}-{distribution.version}.dist-info"
        for file in distribution.files:
            if file.suffix == ".py" and file.parts[0] != "..":
                (shared / file).parent.mkdir(parents=True, exist_ok=True)
                (shared / file).write_bytes(file.read_binary())
        files = {f"{name}.pth": str(shared)}
        if name == "pytest":
            files["_pytest.data"] = "." * 300_000  # for the tests of what a cache keeps
        files |= {
            f"{info}/{n}": text
            for n in ("METADATA", "entry_points.txt")
            if (text := distribution.read_text(n))
        }
        wheels[name] = _wheel(name, distribution.version, "py3-none-any", files)
    return tuple(wheels.values())


PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
PY = f"py{PYTHON.replace('.', '')}"

# A build backend with no dependencies. Its wheel records what `build.py` of the project sets in BUILT.
BACKEND = """
import os, runpy, zipfile

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None, editable=False):
    facts = runpy.run_path("build.py", {"SETTINGS": config_settings or {}})
    name, info = facts["NAME"], facts["NAME"] + "-1.0.dist-info"
    lines = ["Metadata-Version: 2.1", "Name: " + name, "Version: 1.0"] + facts.get("METADATA", [])
    files = {
        name + "_built.py": "BUILT = %r" % (facts.get("BUILT"),),
        info + "/METADATA": "\\n".join(lines) + "\\n",
        info + "/WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
    }
    if editable:
        files[name + ".pth"] = os.getcwd()
    files[info + "/RECORD"] = "".join(path + ",,\\n" for path in [*files, info + "/RECORD"])
    filename = name + "-1.0-py3-none-any.whl"
    with zipfile.ZipFile(os.path.join(wheel_directory, filename), "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
    return filename

def build_editable(wheel_directory, config_settings=None, metadata_directory=None):
    return build_wheel(wheel_directory, config_settings, editable=True)
"""


def source_tree(name, build="", build_requires=(), requires=()):
    """The files of a project that BACKEND builds. `build` is code that runs during the build."""
    lines = ["Provides-Extra: test", *(f"Requires-Dist: {requirement}" for requirement in requires)]
    system = f'requires = {list(build_requires)!r}\nbuild-backend = "backend"\nbackend-path = ["."]'
    return {
        "pyproject.toml": f"[build-system]\n{system}\n",
        "backend.py": BACKEND,
        "build.py": f"NAME = {name!r}\nMETADATA = {lines!r}\n{build}\n",
    }


def sdist(name, **options):
    files = {f"{name}-1.0/{path}": text for path, text in source_tree(name, **options).items()}
    return WheelFile(name, f"{name}-1.0.zip", pack(files))


def rocm_sdist(version, requires):
    """Like AMD's `rocm`: a .tar.gz with no metadata file beside it, whose extras bring the libraries."""
    metadata = ["Metadata-Version: 2.1", "Name: rocm", f"Version: {version}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requires]
    files = source_tree("rocm", requires=requires, build_requires=["iniconfig"])
    files["backend.py"] = BACKEND.replace("1.0.dist", f"{version}.dist").replace("-1.0-", f"-{version}-")
    files["backend.py"] = files["backend.py"].replace('"Version: 1.0"', f'"Version: {version}"')
    files["PKG-INFO"] = "\n".join(metadata) + "\n"
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, text in files.items():
            member = tarfile.TarInfo(f"rocm-{version}/{path}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return WheelFile("rocm", f"rocm-{version}.tar.gz", buffer.getvalue())
