import base64
import html
import io
import json
import os
import sys
from dataclasses import dataclass
from urllib.parse import quote, quote_plus
from xml.sax.saxutils import quoteattr

import markupsafe
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.pylock import Package, PackageWheel
from packaging.version import Version

from pinbump.github import runner
from pinbump.locks.lock import Lock, LockNotes, with_notes
from pinbump.model.results import State
from pinbump.util import process, secrets, storage
from pinbump.util.attached import run_attached
from pinbump.util.text import one_line

TOKEN = "hf_Qx7Lm2Zr9Tb4Vc8Wd1Yk6Np3Js5Hg0Fa"
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
SPELLINGS = [
    str,
    repr,
    ascii,
    json.dumps,
    lambda value: json.dumps(repr(value)),
    lambda value: repr(value.encode()),
    html.escape,
    lambda value: str(markupsafe.escape(value)),
    quoteattr,
    quote,
    quote_plus,
    *(
        lambda value, user=user: base64.b64encode(f"{user}:{value}".encode()).decode()
        for user in ("a", "ab", "")
    ),
]


@seeded
@given(st.text("aZ9 '\"\\<&/+%=é\t", min_size=3, max_size=12))
def test_a_secret_is_masked_however_it_is_escaped(middle):
    secrets.forget()
    secrets.declare(value := f"Kq7{middle}Xw2")
    for spell in SPELLINGS:
        masked = secrets.mask(f"got {spell(value)} here")
        assert secrets.MASK in masked
        assert "Kq7" not in masked
        assert "Xw2" not in masked


@pytest.mark.parametrize(
    ("said", "masked"),
    [
        (f"assert '{TOKEN[:12]}...{TOKEN[-13:]}' == ''", "assert '****...****' == ''"),
        (f"{{'token': '{TOKEN[:5]}...{TOKEN[-4:]}'}}", "{'token': '****...****'}"),
        (f"- {TOKEN[:20]}!{TOKEN[21:]}", "- ****!****"),
        (
            f"Skipping 14 identical leading characters\n + {TOKEN[14:]}",
            "Skipping 14 identical leading characters\n + ****",
        ),
        ("hf_hub_download(x)", "hf_hub_download(x)"),
    ],
)
def test_the_parts_that_pytest_shows_are_masked(said, masked):
    secrets.declare(TOKEN)
    assert secrets.mask(said) == masked


@seeded
@given(st.integers(0, 9), st.integers(0, len(TOKEN) - 12))
def test_any_twelve_characters_of_a_secret_are_masked_wherever_they_stand(indent, start):
    secrets.declare(TOKEN)
    assert secrets.mask(f"{' ' * indent}{TOKEN[start : start + 12]}!") == f"{' ' * indent}****!"


@pytest.mark.parametrize(
    "name",
    [
        "HF_TOKEN",
        "PGPASSWORD",
        "WANDB_API_KEY",
        "AWS_SECRET_ACCESS_KEY",
        "OPENAI_KEY",
        "GH_PAT",
        "npm_authToken",
    ],
)
def test_a_name_can_say_that_a_value_is_secret(name):
    secrets.note_variables({name: TOKEN})
    assert secrets.mask(TOKEN) == secrets.MASK


@pytest.mark.parametrize("value", ["x7k", "4821", "p@s$", "hunt2"])
def test_a_short_secret_is_masked_where_it_stands_alone(value):
    secrets.note_variables({"DB_PASSWORD": value})
    assert secrets.mask(f"login('{value}') in a{value}0") == f"login('****') in a{value}0"


def test_settings_are_not_taken_for_secrets(tmp_path):
    variables = {
        "TOKENIZERS_PARALLELISM": "false",
        "MAX_TOKENS": "128000",
        "SECRET": "1",
        "MAX_TOKEN": "512",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "True",
        "USE_AUTH": "disabled",
        "TOKENIZER": "bert-base-uncased",
        "EOS_TOKEN": "<|endoftext|>",
        "CACHE_KEY": "linux-torch-abc123",
        "POSTGRES_PASSWORD": "postgres",
        "API_KEY": "2.12.0+cpu",
        "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path),
        "GIT_AUTHOR_NAME": "Somebody",
        "PWD": "/no/such/folder",
    }
    secrets.note_variables(variables)
    text = " ".join(variables.values())
    assert secrets.mask(text) == text


@dataclass(frozen=True)
class Stored:
    state: State
    size: int
    text: str


@pytest.mark.parametrize(
    "value", ["completed", "setup_failed", "format", "12345678", f"n{TOKEN}", f'{TOKEN}"']
)
def test_no_secret_damages_a_stored_file(value, tmp_path):
    secrets.declare(value)
    for state in State:
        stored = Stored(state, 12345678, f"a\n{TOKEN}")
        storage.write_text(tmp_path / "a.json", storage.to_json(stored))
        read = storage.read_json(tmp_path / "a.json", Stored)
        assert (read.state, read.size) == (state, 12345678)
    assert secrets.mask(f"said {value}.") == "said ****."


def test_a_password_that_names_a_suite_or_a_folder_leaves_it_whole():
    secrets.note_public(["unit-tests", "/home/jenkins/project"])
    secrets.note_variables({"A_PASSWORD": "unit-tests", "B_PASSWORD": "jenkins"})
    assert secrets.mask("unit-tests in /home/jenkins") == "unit-tests in /home/jenkins"


def test_names_stay_distinct_and_lead_back_to_their_tests():
    secrets.note_variables({"A_TOKEN": TOKEN, "B_TOKEN": "swordfish", "C_TOKEN": "pässword-77"})
    names = [f"swordfish/test_a.py::test[{each}]" for each in (TOKEN, "swordfish", r"p\xe4ssword-77")]
    masked = [secrets.mask_name(name) for name in names]
    assert len(set(masked)) == 3
    assert all(name.startswith("swordfish/test_a.py::test[****~") for name in masked)
    assert [secrets.mask_document(name) for name in masked] == masked
    assert [secrets.unmask_name(name) for name in masked] == names


def test_only_the_host_of_an_address_is_no_secret(monkeypatch):
    values = {"U": "robot-77", "P": "pass-word-1", "H": "mirror.example", "D": "folder-42", "Q": "query-99"}
    for name, value in values.items():
        monkeypatch.setenv(name, value)
    secrets.note_template("pypi: https://${U}:${P}@${H}/${D}/simple?key=${Q}")
    assert secrets.mask(" ".join(values.values())) == "**** **** mirror.example **** ****"


def test_a_files_assignments_are_secrets_and_its_expressions_are_not(tmp_path):
    env = f'\ufeffexport API_KEY={TOKEN}\r\nDB_PASSWORD="swordfish"\r\n'
    env += 'PRIVATE_KEY="line-one-1\nline-two-2"\r\nA=plain-value'
    (tmp_path / ".env.local").write_bytes(env.encode())
    secrets.note_env_files(tmp_path)
    secrets.note_file('token = self.token2\nsecret = read_v2()\nenv: {WANDB_KEY: "0a1b2c3d4e5f"}')
    assert secrets.mask(f"{TOKEN} swordfish line-two-2 0a1b2c3d4e5f") == "**** **** **** ****"
    assert secrets.mask("plain-value self.token2 read_v2()") == "plain-value self.token2 read_v2()"


def test_a_line_is_masked_before_it_is_shortened():
    secrets.declare(TOKEN)
    assert one_line(f"curl {TOKEN}", 20) == "curl ****"


@seeded
@given(st.integers(1, 50))
def test_a_stream_is_never_cut_inside_a_secret(size):
    secrets.forget()
    secrets.declare("correct horse 42 staple")
    text, pending, shown = "a correct horse 42 staple, https://me:pw@host and (Pdb) ", "", ""
    for start in range(0, len(text), size):
        pending += text[start : start + size]
        cut = secrets.whole_part(pending)
        shown, pending = shown + secrets.mask(pending[:cut]), pending[cut:]
    assert shown == "a ****, https://****@host and (Pdb) "


SLOWLY = """
import os, sys, time
sys.stdout.write("x" * int(sys.argv[1]))
for start in range(0, len(key := os.environ["KEY"]), 6):
    print(key[start : start + 6], end="", flush=True)
    time.sleep(0.005)
"""


@pytest.mark.parametrize("before", [0, (1 << 20) - 3])
def test_a_secret_of_several_lines_that_comes_in_pieces_reaches_no_log(before, tmp_path, capsys):
    secrets.declare(key := f"{TOKEN}\n{TOKEN[::-1]}")
    command, env = [sys.executable, "-c", SLOWLY, str(before)], os.environ | {"KEY": key}
    log = process.Log(tmp_path / "a.log")
    finished = process.run(command, cwd=tmp_path, env=env, log=log, timeout=60)
    run_attached(command, tmp_path, env, str)
    logged = log.path.read_text().partition(f" {before}\n")[2]
    for text in (finished.tail, logged, capsys.readouterr().out):
        assert set(text) - set("x\r\n") == {"*"}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no pseudo-terminals")
def test_a_child_keeps_its_terminal_and_shows_no_secret_on_it(tmp_path, monkeypatch):
    secrets.declare(TOKEN)
    monkeypatch.setattr(sys, "stdout", screen := io.StringIO())
    monkeypatch.setattr(screen, "isatty", lambda: True)
    code = f"import sys; print(sys.stdout.isatty(), '\\x1b[31m{TOKEN}', end='')"
    assert run_attached([sys.executable, "-c", code], tmp_path, os.environ, str.lower) == 0
    assert screen.getvalue() == "True \x1b[31m****"


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("https://mirror.example/${MIRROR}/whl", TOKEN),
        ("https://mirror.example/${MIRROR}/whl", "swordfish"),
        ("${MIRROR}/whl", "https://mirror.example/t-0-k-e-n"),
    ],
)
def test_a_stored_lock_keeps_the_variables_name(template, value, tmp_path, monkeypatch):
    def lock_for(value):
        index = template.replace("${MIRROR}", value)
        wheel = PackageWheel(url=f"{index}/torch-2.12.0-py3-none-any.whl", hashes={"sha256": "0" * 64})
        torch = Package(name="torch", version=Version("2.12.0"), index=index, wheels=[wheel])
        return Lock((with_notes(torch, LockNotes(held=True)),))

    monkeypatch.setenv("MIRROR", value)
    secrets.note_template(template)
    lock_for(value).write(path := tmp_path / "pylock.toml", tmp_path)
    assert value[-9:] not in path.read_text()
    assert "${MIRROR" in path.read_text()

    secrets.forget()
    monkeypatch.setenv("MIRROR", f"{value}2")
    assert Lock.read(path) == lock_for(f"{value}2")
    assert Lock.read(path).unset_variables() == []

    secrets.forget()
    monkeypatch.delenv("MIRROR")
    assert Lock.read(path).unset_variables() == ["MIRROR"]


def test_a_declared_secret_reaches_no_summary_or_annotation(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PLAIN", "")
    monkeypatch.setenv("PINBUMP_ENV", f"PLAIN={TOKEN}")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary"))
    runner.export_secrets()
    runner.add_summary(f"a {TOKEN}")
    runner.annotate("error", f"a {TOKEN}")
    assert (tmp_path / "summary").read_text() == "a ****"
    assert capsys.readouterr().out == f"::add-mask::{TOKEN}\n::error title=pinbump::a ****\n"
