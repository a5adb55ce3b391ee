"""How many of the changes in torch's release notes the api check names, from each release to the next."""

import json
import os
import subprocess

import tomli
from packaging.version import Version

from pinbump.checks.api import Usage
from pinbump.checks.changes import keywords_with_values
from pinbump.checks.lookups import Lookup
from pinbump.checks.scan import ScanSettings, scan_source
from pinbump.checks.sources import PROJECT, SourceFile
from pinbump.environment.built import IN_CELL
from pinbump.model.results import JobResult, Pair, State
from pinbump.triage.classify import classify
from support.project import REPOSITORY
from support.torches import python_with, release_before

NOTES = tomli.loads((REPOSITORY / "tests/data/release-notes.toml").read_text("utf-8"))


def checked(usage, release, folder, is_baseline):
    request = {"project": [], "installed_project": [], "suggest": False, "names": usage.questions()}
    asked, answers = folder / "questions.json", folder / f"{release}-{is_baseline}.jsonl"
    asked.write_text(json.dumps(request))
    command = [python_with(release), "-m", "pinbump_api", asked, answers]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(IN_CELL)}, check=True)
    lookups = {name: Lookup(**fields) for name, fields in map(json.loads, answers.read_text().splitlines())}
    return JobResult(
        "api", State.COMPLETED, tuple(usage.judge(lookups, Version(release), is_baseline=is_baseline))
    )


def test_the_check_names_most_items_of_the_notes(tmp_path_factory):
    folder, settings = tmp_path_factory.getbasetemp(), ScanSettings(["torch"], keywords_with_values())
    named = {}
    for release, programs in NOTES.items():
        scans = {
            name: scan_source(f"import torch\n{text}".encode(), settings) for name, text in programs.items()
        }
        usage = Usage([SourceFile(name, PROJECT, None, scan) for name, scan in scans.items()], ["torch"])
        old, new = (
            checked(usage, release_before(release), folder, True),
            checked(usage, release, folder, False),
        )
        for finding in classify(Pair("new/api", "new", baseline=old, candidate=new, is_check=True)):
            named |= {place.file: finding.failures[0].message for place in finding.test.places}
    items = [name for programs in NOTES.values() for name in programs]
    print(
        *(f"{name}: {named.get(name, 'MISSED')}" for name in items), f"{len(named)} of {len(items)}", sep="\n"
    )
    assert len(named) >= 0.6 * len(items)
