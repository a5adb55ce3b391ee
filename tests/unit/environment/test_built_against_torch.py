import zipfile
from io import BytesIO

from packaging.pylock import Package

from pinbump.environment.audit import built_against_torch
from pinbump.locks.lock import Lock
from support.wheels import wheel

NATIVE = "cp311-cp311-linux_x86_64"


def test_native_code_that_requires_torch_or_links_to_it_is_import_tested(tmp_path):
    wheels = [
        wheel("declares", "1", ["torch>=2"], tag=NATIVE),
        wheel("links", "1", tag=NATIVE, files={"links/_C.so": b"\x7fELF\0libc10.so\0"}),
        wheel("torchcodec", "1"),
        wheel("pure", "1", ["torch"]),
        wheel("optional", "1", ["torch; extra == 'torch'"], tag=NATIVE, files={"optional/_C.so": b""}),
        wheel("triton", "1", ["torch"], tag=NATIVE),
    ]
    for each in wheels:
        zipfile.ZipFile(BytesIO(each.data)).extractall(tmp_path / "lib/python3.11/site-packages")
    lock = Lock(tuple(Package(name=each.name) for each in wheels))
    assert built_against_torch(tmp_path, lock) == ["declares", "links", "torchcodec"]
