"""The one test that every suite shares. A suite takes it by importing it."""

from pathlib import Path

import pytest

from pinbump_suites import settings, user_models

_FILES = settings.model_files()


@pytest.mark.parametrize("path", _FILES, ids=[path.stem for path in _FILES])
def test_model_file_loads(path: Path) -> None:
    user_models.model_functions(path)
    user_models.import_file(path)


# Without model files there is no such test, rather than a skipped one.
test_model_file_loads.__test__ = bool(_FILES)  # type: ignore[attr-defined]
