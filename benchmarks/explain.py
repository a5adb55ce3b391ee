"""Time the explanation of 100 causes between two real torches.

    python benchmarks/explain.py OLD/site-packages NEW/site-packages

Each traceback has 30 frames. They are drawn from 600 lines of the packages that export and compile,
a few of them often and most of them seldom, as real tracebacks share their outer frames.
"""

import gc
import random
import sys
import time
from pathlib import Path

from pinbump.explain.explainer import Explainer
from pinbump.explain.source import TorchFile
from pinbump.model.explanation import Comparison, TorchBuild
from pinbump.model.outcomes import Failure

PACKAGES = ("_dynamo", "_export", "_functorch", "_inductor", "_subclasses", "export", "fx")
CAUSES, FRAMES, PLACES = 100, 30, 600


def tracebacks(site: Path) -> list[Failure]:
    frames = []
    for path in sorted(path for package in PACKAGES for path in site.glob(f"torch/{package}/**/*.py")):
        name = path.relative_to(site).as_posix()
        for function in TorchFile(path.read_text("utf-8")).functions:
            frames.append(f"site-packages/{name}:{function.last}: in {function.name}\n    call()\n")
    chance = random.Random(0)
    places = chance.sample(frames, PLACES)
    weights = [1 / rank for rank in range(1, PLACES + 1)]
    texts = ("".join(chance.choices(places, weights, k=FRAMES)) for _ in range(CAUSES))
    return [Failure("RuntimeError: no", f"{text}E   RuntimeError: no") for text in texts]


def main(old: Path, new: Path) -> None:
    failures = tracebacks(new)
    gc.set_threshold(200_000, 50, 100)  # as the command line sets it
    started = time.process_time()
    explainer = Explainer(old, new, [Path.cwd()], Comparison(TorchBuild("old"), TorchBuild("new")))
    found = [explainer.explain(failure) for failure in failures]
    seconds = time.process_time() - started
    files = {line.partition(":")[0] for each in failures for line in each.text.split("\n") if ".py:" in line}
    suspected = sum(bool(each.suspects) for each in found)
    print(f"{len(found)} causes through {len(files)} files, {suspected} with suspects: {seconds:.2f} CPU s")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
