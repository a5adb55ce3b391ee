"""Finding, importing and checking the user's model files."""

import sys
from pathlib import Path

import pytest

from support.project import REPOSITORY

sys.path.append(str(REPOSITORY / "ci/pinbump/incell/suites"))
from pinbump_suites import user_models
from pinbump_suites.user_models import ModelFileError


class Module:
    """Stands in for torch.nn.Module."""


@pytest.fixture(autouse=True)
def restore_import_path(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(sys, "path", list(sys.path))


def written(path: Path, text: str) -> Path:
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def test_models_are_found_without_running_the_file(tmp_path: Path) -> None:
    text = "import not_installed\ndef helper(): ...\ndef model_b(): ...\ndef model_a(): ...\n"
    assert user_models.model_functions(written(tmp_path / "nets.py", text)) == ["model_b", "model_a"]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (None, "cannot read the model file nets.py"),
        ("\ndef model_a(:", "nets.py is not valid Python.*line 2"),
        ("def make(): ...", "nets.py defines no model"),
    ],
)
def test_an_unusable_file_is_named(text: str | None, complaint: str, tmp_path: Path) -> None:
    if text is not None:
        written(tmp_path / "nets.py", text)
    with pytest.raises(ModelFileError, match=complaint):
        user_models.model_functions(tmp_path / "nets.py")


def test_a_failed_import_keeps_its_first_error(tmp_path: Path) -> None:
    written(tmp_path / "registry_of_the_test.py", "attempts = []")
    text = "from registry_of_the_test import attempts\nattempts.append(1)\nraise OSError(len(attempts))"
    path = written(tmp_path / "nets.py", text)
    for _ in range(2):
        with pytest.raises(OSError, match=r"^1$"):
            user_models.import_file(path)


def test_files_of_one_name_stay_apart(tmp_path: Path) -> None:
    modules = [
        user_models.import_file(written(tmp_path / each / "nets.py", f"side = '{each}'")) for each in "ab"
    ]
    assert [sys.modules[module.__name__].side for module in modules] == ["a", "b"]


def test_inputs_are_one_call_or_a_list_of_calls() -> None:
    module = Module()
    assert user_models.unpack("model_a", (module, (1, 2)), Module) == (module, [(1, 2)], None)
    assert user_models.unpack("model_a", (module, [(1,), (2,)], "dims"), Module) == (
        module,
        [(1,), (2,)],
        "dims",
    )


@pytest.mark.parametrize(
    "returned", [None, Module(), (len, (1,)), (Module(), 1), (Module(), [1]), (Module(), [])]
)
def test_any_other_return_value_is_refused(returned: object) -> None:
    with pytest.raises(ModelFileError, match=r"model_a\(\) must"):
        user_models.unpack("model_a", returned, Module)
