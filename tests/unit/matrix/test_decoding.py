"""Users' files as text, and their pyproject.toml."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pinbump.util.decoding import Encoding, decode, detect_encoding
from pinbump.util.errors import InputError
from pinbump.util.pyproject import read_pyproject, table_at


@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["bare", "marked"])
@pytest.mark.parametrize("name", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_an_encoding_is_found_and_written_back(name, mark):
    text = "torch==2.11.0 # é\r\n"
    data = (mark + text).encode(name)
    encoding = detect_encoding(data)
    assert encoding == Encoding(name, mark.encode(name))
    assert decode(data) == text
    assert encoding.encode(encoding.decode(data)) == data


@settings(derandomize=True, database=None, deadline=None)
@given(st.sampled_from([b"", b"\xff\xfe", b"\xfe\xff", b"\xef\xbb\xbf", b"\xff\xfe\0\0"]), st.binary())
def test_whatever_decodes_gives_the_same_bytes_again(mark, rest):
    encoding = detect_encoding(mark + rest)
    try:
        text = encoding.decode(mark + rest)
    except UnicodeDecodeError:
        assert encoding.name != "utf-8"
    else:
        assert encoding.encode(text) == mark + rest


def test_a_pyproject_may_be_missing_marked_or_malformed(tmp_path):
    assert read_pyproject(tmp_path) == {}
    (tmp_path / "pyproject.toml").write_text("tool = 1\n[project]\nname = 'a'", "utf-8-sig")
    assert table_at(read_pyproject(tmp_path), "project") == {"name": "a"}
    assert table_at(read_pyproject(tmp_path), "tool", "uv") == {}
    (tmp_path / "pyproject.toml").write_text("[project")
    assert read_pyproject(tmp_path, ignore_errors=True) == {}
    with pytest.raises(InputError, match=r"pyproject\.toml: Expected"):
        read_pyproject(tmp_path)
