"""Reading shim symbols from real libraries and from headers."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.project import REPOSITORY

sys.path.append(str(REPOSITORY / "ci/pinbump/incell/suites"))
from pinbump_suites import symbols

needs_toolchain = pytest.mark.skipif(
    sys.platform != "linux" or not all(map(shutil.which, ("cc", "ar", "nm"))),
    reason="builds ELF libraries with cc and binutils",
)

SOURCE = """
int aoti_torch_imported(void);
__attribute__((weak)) int aoti_torch_optional(void);
__attribute__((visibility("hidden"))) int aoti_torch_hidden(void) { return 0; }
const char *message = "aoti_torch_only_mentioned";
int aoti_torch_defined(void) { return aoti_torch_imported() + aoti_torch_optional() + aoti_torch_hidden(); }
int unrelated(void) { return 0; }
"""


def compiled(folder: Path, name: str, *flags: str) -> Path:
    (folder / "shims.c").write_text(SOURCE)
    subprocess.run(["cc", "-fPIC", *flags, "shims.c", "-o", name], cwd=folder, check=True)
    return folder / name


@needs_toolchain
def test_a_stripped_library_needs_what_it_imports_and_provides_what_it_exports(tmp_path: Path) -> None:
    library = compiled(tmp_path, "libshims.so.1", "-shared", "-s")
    assert symbols.needed_by(library) == {"aoti_torch_imported"}
    assert symbols.provided_by([library]) == {"aoti_torch_defined"}


@needs_toolchain
def test_a_static_archive_provides_its_hidden_functions_too(tmp_path: Path) -> None:
    compiled(tmp_path, "shims.o", "-c")
    subprocess.run(["ar", "rcs", "libshims.a", "shims.o"], cwd=tmp_path, check=True)
    assert symbols.provided_by([tmp_path / "libshims.a"]) == {"aoti_torch_defined", "aoti_torch_hidden"}


@needs_toolchain
def test_a_file_that_is_no_library_is_refused(tmp_path: Path) -> None:
    (tmp_path / "notes.txt").write_text("int aoti_torch_wished_for(void);")
    with pytest.raises(symbols.SymbolError, match=r"notes\.txt is not a header"):
        symbols.provided_by([tmp_path / "notes.txt"])


def test_a_header_provides_what_it_declares_and_not_what_it_mentions(tmp_path: Path) -> None:
    (tmp_path / "nested").mkdir()
    (tmp_path / "nested/shims.h").write_text("""
        // Error aoti_torch_in_a_comment(void);
        /* Error
           aoti_torch_in_a_block(void); */
        extern "C" {
        EXPORT Error
        aoti_torch_declared(int size);
        void *aoti_torch_returns_pointer (void);
        inline int aoti_torch_defined_inline() { return aoti_torch_returned(); }
        inline void helper() { CHECK(aoti_torch_called()); log("see aoti_torch_in_a_string()"); }
        }
    """)
    assert symbols.provided_by([tmp_path]) == {
        "aoti_torch_declared",
        "aoti_torch_returns_pointer",
        "aoti_torch_defined_inline",
    }


@pytest.mark.parametrize(("name", "complaint"), [(".", "holds no headers"), ("gone.h", "does not exist")])
def test_a_path_with_nothing_to_read_is_refused(name: str, complaint: str, tmp_path: Path) -> None:
    with pytest.raises(symbols.SymbolError, match=complaint):
        symbols.provided_by([tmp_path / name])


def test_only_a_runtime_with_every_needed_shim_passes(tmp_path: Path) -> None:
    header = tmp_path / "shims.h"
    header.write_text("int aoti_torch_old(void);")
    symbols.require({"aoti_torch_old"}, [header])
    with pytest.raises(AssertionError, match=r"lacks these shims: aoti_torch_new$"):
        symbols.require({"aoti_torch_old", "aoti_torch_new"}, [header])
    with pytest.raises(symbols.SymbolError, match="cannot be checked"):
        symbols.require(set(), [header])
