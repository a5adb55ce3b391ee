"""git works in a copy, and code is told apart with git or without it."""

from pinbump.project.copies import Copy
from pinbump.project.originals import CopyRules, Originals
from pinbump.project.snapshot import revision_of
from pinbump.util import git
from pinbump.util.walk import source_files


def copy_of(root, home):
    files = Originals.read(root, CopyRules())
    files.keep_spares()
    copy = Copy(root, home)
    copy.update(files, lambda path: path, for_a_build=True)
    return copy


def test_a_copy_has_the_history_the_index_and_the_submodules(project, tmp_path):
    project.write({"a.py": "", "vendored.so": "", "reports/kept.md": "", "../library/b.py": ""})
    for arguments in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "library"]):
        project.git("-C", "../library", *arguments)
    project.commit()
    project.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", "../library", "third/library")
    project.commit()
    project.git("tag", "v1")
    project.git("worktree", "add", "-q", "../second")
    project.write({"staged.py": "", "third/library/b.py": "edited"})
    project.git("add", "staged.py")
    for number, root in enumerate((project.root, tmp_path / "second")):
        copy = copy_of(root, tmp_path / "pinbump cache" / str(number))
        questions = (["status", "--short", "--branch"], ["describe", "--tags"], ["submodule", "status"])
        answers = [git.run(root, *question) for question in questions]
        assert [git.run(copy.path, *question) for question in questions] == answers
        project.git("-C", str(copy.path), "commit", "-q", "--allow-empty", "-m", "by a test")
        copy.put_back()
        for folder in (root, copy.path):
            assert [git.run(folder, *question) for question in questions] == answers


def test_code_without_git_has_a_digest_of_its_sources(project):
    project.write({"a.py": "one"})
    first = revision_of(project.root)
    project.write({"a.py": "one", "log.txt": "", "env/pyvenv.cfg": "", "env/b.py": ""})
    assert source_files(project.root) == ["a.py", "log.txt"]
    assert revision_of(project.root) == first
    project.write({"a.py": "two"})
    assert revision_of(project.root).uncommitted not in ("", first.uncommitted)
