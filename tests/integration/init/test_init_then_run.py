from support.wheels import PY, torch, wheel


def test_init_follows_dependency_groups_and_finds_tests_named_for_unittest(project, index):
    index.add("pypi", torch("2.11.0"), torch("2.12.0"), wheel("lib", "1"), wheel("numpy", "1"))
    index.add("pypi", wheel("setuptools", "1"))
    groups = '[dependency-groups]\nbase = ["lib", "torch==2.11.0"]\ndev = [{include-group = "base"}]'
    project.write({"pyproject.toml": groups, "tests/api_tests.py": "import lib\ndef test_a(): pass"})
    project.pinbump("init")
    matrix = project.root / "matrix.yaml"
    matrix.write_text(f"{matrix.read_text()}indexes: {{pypi: '{index.url}/simple'}}\n")
    done = project.run("--suite", "unit")
    assert done.status == 0, done
    assert done.packages(f"pypi-latest-cpu-{PY}")["torch"] == "2.12.0", done
    matrix.write_text(matrix.read_text().replace("--group dev", "--group deb"))
    assert (
        "matrix.yaml:9: `--group deb`: pyproject.toml has no such dependency group. Did you mean `dev`?"
        in (project.run().stderr)
    )
