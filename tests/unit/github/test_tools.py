"""What a job sets up on its runner. The programs that it would start are stand-ins."""

import os
import subprocess
from types import SimpleNamespace
from unittest import mock

import pytest

from pinbump.github import tools

PROMPT = "Path=C:\\Studio é\\bin;C:\\Git\r\nINCLUDE=C:\\Studio é\\include\r\nODD=a=b\r\n"


@pytest.fixture
def windows(monkeypatch):
    """A Windows runner with no compiler on its PATH. The mock gives each program's output in turn."""
    monkeypatch.setattr(tools, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(tools, "find_compiler", lambda env: None)
    with mock.patch.dict(os.environ), mock.patch.object(subprocess, "check_output") as programs:
        yield programs


def test_a_windows_job_gets_the_variables_of_the_developer_prompt(windows):
    windows.side_effect = ["C:\\Studio é\r\n", PROMPT]
    tools.prepare_runner([])
    assert os.environ["PATH"] == "C:\\Studio é\\bin;C:\\Git"
    assert os.environ["INCLUDE"] == "C:\\Studio é\\include"
    assert os.environ["ODD"] == "a=b"
    assert os.environ["DISTUTILS_USE_SDK"] == "1"
    assert 'vcvarsall.bat" x64' in windows.call_args.args[0]


@pytest.mark.parametrize(
    "outputs", [[FileNotFoundError()], ["\r\n"], ["C:\\Studio", subprocess.CalledProcessError(1, "cmd")]]
)
def test_without_visual_studio_the_job_goes_on_and_says_so(windows, capsys, outputs):
    windows.side_effect = outputs
    before = dict(os.environ)
    tools.prepare_runner([])
    assert os.environ == before
    assert "Visual Studio" in capsys.readouterr().out


def test_a_compiler_that_the_runner_already_has_is_kept(windows, monkeypatch):
    monkeypatch.setattr(tools, "find_compiler", lambda env: "clang-cl.exe")
    tools.prepare_runner([])
    windows.assert_not_called()
