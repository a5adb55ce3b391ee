"""What recording and replaying finds in public suites, and what it raises a false alarm about.

    python benchmarks/values/accuracy.py STEP CHECKOUTS WORK OLD_PYTHON NEW_PYTHON [NAME ...]

CHECKOUTS holds the repositories of SUITES, and both Pythons can import what those need. The steps:

record   run each suite on the old torch, under the recorder
compare  replay on the old torch twice, then on both, and run each difference's script on both
probe    find which tests call the functions that planted.py replaces
faults   replay on the old torch with each fault planted, and run those tests with it too
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

HERE = Path(__file__).parent.resolve()
SUITES = {
    "bayesiains/nflows": ["tests"],
    "kornia/kornia": [
        *("tests/color", "tests/losses", "tests/filters", "tests/integration/test_focal.py"),
        *("-k", "not dynamo and not gradcheck"),
    ],
    "jettify/pytorch-optimizer": ["tests/test_optimizer_with_nn.py"],
    "KevinMusgrave/pytorch-metric-learning": ["tests/losses", "-k", "not cross_batch and not manifold"],
    "lucidrains/vector-quantize-pytorch": ["tests/test_readme.py", "tests/test_fsp.py", "-k", "not residual"],
    "lucidrains/x-transformers": [
        *("tests/test_x_transformers.py", "-k"),
        "kv_cache or cope or adaptive or custom_alibi or neo_mlp or laser or latent or hybrid_cache",
    ],
    "lucidrains/x-transformers#training": ["tests/test_x_transformers.py", "-k", "ttt_custom_loss_optim"],
    "rtqichen/torchdiffeq": ["tests/norm_tests.py", "tests/api_tests.py"],
    "e3nn/e3nn": ["tests/nn", "-k", "activation or batchnorm or dropout or extract"],
    "/gpu": ["on_gpu.py"],  # only when it is named
}


class Bench:
    def __init__(self, checkouts, work, old, new):
        self.checkouts, self.work, self.old, self.new = Path(checkouts), Path(work).resolve(), old, new
        paths = [HERE, HERE.parents[1] / "ci/pinbump/incell", ".", "src", os.environ.get("PYTHONPATH", "")]
        self.variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths)), "TEST_DEVICE": "cpu"}

    def checkout(self, name):
        return HERE if name == "gpu" else (self.checkouts / name.partition("#")[0]).resolve()

    def pytest(self, name, arguments, **variables):
        command = [
            self.old,
            "-m",
            "pytest",
            "-q",
            "--color=no",
            "-pno:cacheprovider",
            "-psitecustomize",
            *arguments,
        ]
        env = self.variables | variables
        return subprocess.run(command, cwd=self.checkout(name), env=env, capture_output=True, text=True)

    def replay(self, name, python, **variables):
        """The outcomes of the calls, and the changes by their ids."""
        journal, orders = self.work / f"{name}.journal", self.work / f"{name}.orders"
        journal.unlink(missing_ok=True)
        told = {"recording": str(self.work / name), "journal": str(journal), "python": python}
        orders.write_text(
            json.dumps(told | {"seconds_to_compile": 20, "variables": self.variables | variables})
        )
        subprocess.run([self.old, "-m", "pinbump_calls.compare", orders], env=self.variables, check=True)
        orders.unlink()
        lines = [json.loads(line) for line in journal.read_text().splitlines()]
        changes = {}
        for change in (each for line in lines for each in line.get("changes", ())):
            if change["kind"] == "duration":
                print(f"  slower: {change['call']}, {change['old']} to {change['new']}")
            else:
                changes[change["id"]] = changes.get(change["id"], {}) | change
        return Counter(line["outcome"] for line in lines if "outcome" in line), changes

    def confirms(self, change, python):
        if "script" not in change:
            return False
        commands = ([each, "-c", change["script"]] for each in (self.old, python))
        ran = [subprocess.run(command, env=self.variables, capture_output=True) for command in commands]
        return [each.returncode for each in ran] == [0, 1] and b" gives " in ran[1].stdout

    def record(self, name, arguments):
        shutil.rmtree(self.work / name, ignore_errors=True)
        (self.work / name).mkdir(parents=True)
        project = str(self.checkout(name))
        ran = self.pytest(name, arguments, PINBUMP_CALLS=str(self.work / name), PINBUMP_CALLS_PROJECT=project)
        (self.work / f"{name}.log").write_text(ran.stdout)
        size = sum(file.stat().st_size for file in (self.work / name).iterdir())
        print(f"{name}: {ran.stdout.splitlines()[-1].strip('= ')}; {size / 1e6:.0f} MB")

    def compare(self, name, arguments):
        for label, python in (("itself", self.old), ("the new torch", self.new)):
            outcomes, changes = self.replay(name, python)
            print(f"{name} with {label}: {dict(outcomes)}")
            for change in changes.values():
                shown = {key: change.get(key) for key in ("id", "blocks", "example", "old", "new")}
                print(f"  {shown}; confirmed by its script: {self.confirms(change, python)}")

    def probe(self, name, arguments):
        log = self.work / f"{name}.callers"
        log.write_text("")
        self.pytest(name, arguments, PLANTED="", PLANTED_LOG=str(log))

    def part(self, name, tests, fault):
        """The calls that were recorded in these tests, since no others can show the fault."""
        shutil.rmtree(self.work / fault, ignore_errors=True)
        (self.work / fault).mkdir()
        for file in (self.work / name).glob("*.jsonl"):
            lines = [line for line in file.read_text().splitlines() if json.loads(line).get("test") in tests]
            (self.work / fault / file.name).write_text("\n".join(lines))
            (self.work / fault / file.name).with_suffix(".bin").symlink_to(file.with_suffix(".bin"))
        return fault

    def fault(self, fault):
        """Under the first suite that calls its function."""
        for name in (each.partition("/")[2] for each in SUITES):
            log = self.work / f"{name}.callers"
            rows = [row.split(" ", 1) for row in log.read_text().splitlines()] if log.exists() else []
            failing = (
                (self.work / f"{name}.log").read_text().partition("short test summary")[2] if rows else ""
            )
            if tests := [test for each, test in rows if each == fault and test not in failing]:
                _, changes = self.replay(self.part(name, set(tests), fault), self.old, PLANTED=fault)
                status = self.pytest(name, ["-x", *tests], PLANTED=fault).returncode
                print(f"{fault} in {name}: shown as {list(changes)}; its own tests exit with {status}")
                return
        print(f"{fault}: no suite calls it")


def main(step, checkouts, work, old, new, *only):
    bench = Bench(checkouts, work, old, new)
    sys.stdout.reconfigure(line_buffering=True)
    if step == "faults":
        for fault in only or re.findall(r"@fault.*\ndef (\w+)", (HERE / "planted.py").read_text()):
            bench.fault(fault)
        return
    for repository, arguments in SUITES.items():
        if repository.partition("/")[2] in only or not (only or repository == "/gpu"):
            getattr(bench, step)(repository.partition("/")[2], arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
