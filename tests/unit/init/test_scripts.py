import pytest

from pinbump.init.scripts import suggested_commands

USES = "import torch\n"
MAIN = f"{USES}if __name__ == '__main__': pass\n"


@pytest.mark.parametrize(
    ("files", "commands"),
    [
        (
            {
                "README.md": "$ python fit.py --data /path/to/data\r\n$ python fit.py \\\r\n  --steps 5\r\n",
                "fit.py": MAIN,
            },
            ["python fit.py --steps 5"],
        ),
        (
            {"Makefile": "go:\n\tuv run python -m pkg.go\n\tpython setup.py sdist", "src/pkg/go.py": USES},
            ["python -m pkg.go"],
        ),
        ({"pyproject.toml": "[project.scripts]\nfit = 'a:b'"}, ["fit"]),
        ({"setup.py": "setup(entry_points={'console_scripts': ['fit = a:b']})"}, ["fit"]),
        (
            {"a.py": MAIN, "main.py": "import model", "model.py": USES, "get.py": "__name__ == '__main__'"},
            ["python main.py", "python a.py"],
        ),
        ({"my demo.ipynb": '"import torch"', "plots.ipynb": "{}"}, ["'my demo.ipynb'"]),
        ({"model.py": USES}, []),
    ],
)
def test_commands_come_from_the_projects_own_scripts(tmp_path, files, commands):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
    assert suggested_commands(tmp_path) == commands
