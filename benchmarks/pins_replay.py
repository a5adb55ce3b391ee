"""Replay real bump commits, and compare their lines with what `pinbump bump` would edit and list.

    python benchmarks/pins_replay.py CLONES [PROJECT ...] [-v]

CLONES has a clone of each project below, in a folder named as the project is. No index is asked: each
move is the one that its commit made. Lock files are left out, since their own tools rewrite them.

A line counts if pinbump edits it, or if the commit rewrote it and it held an old version:

    same       pinbump writes the value that the commit wrote
    listed     the commit rewrote it, and pinbump lists it
    missed     the commit rewrote it, and pinbump says nothing
    different  both rewrote it, to different values
    extra      pinbump rewrites it, and the commit did not
"""

import argparse
import re
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "ci"))

from pinbump.pins import Move, plan_edits, scan
from pinbump.util import git

KINDS = ("same", "listed", "missed", "different", "extra")
Place = tuple[str, int]


@dataclass(frozen=True)
class Replay:
    project: str
    commit: str
    old: str  # the versions, dates and commits that it left behind, read from its diff
    move: Move


def family(vision: str = "", audio: str = "", **others: str) -> dict[str, str]:
    versions = {"torchvision": vision, "torchaudio": audio, **others}
    return {name: version for name, version in versions.items() if version}


# The rules were first developed with these at hand.
FIRST = (
    Replay("pytorch/executorch", "294c328ca5", "2.12 0.27", Move("2.13.0", "test", family("0.28.0"))),
    Replay("pytorch/executorch", "d66a37c3f7", "2.11 0.26", Move("2.12.0", "test", family("0.27.0"))),
    Replay(
        "pytorch/executorch",
        "b40d6fe6f7",
        "2.11 0.26 0.11.0 20260215 20260217 659af3c",
        Move("2.11.0", "test", family("0.26.0", "2.11.0", torchcodec="0.11.0")),
    ),
    Replay("facebookresearch/xformers", "a5ac44d5", "2.6", Move("2.7.0", "release")),
    Replay("facebookresearch/xformers", "1298453c", "2.5", Move("2.6.0", "release")),
    Replay(
        "huggingface/text-generation-inference",
        "7e531f41",
        "2.6 torchvision==0.21",
        Move("2.7.0", "release", family("0.22.0")),
    ),
    Replay(
        "oobabooga/text-generation-webui",
        "85994e3e",
        "2.2 0.17",
        Move("2.4.1", "release", family("0.19.1", "2.4.1")),
    ),
    Replay("oobabooga/text-generation-webui", "ddd74324", "2.7", Move("2.9.1", "release")),
    Replay("axolotl-ai-cloud/axolotl", "e8d3da008", "2.4.0", Move("2.4.1", "release")),
    Replay(
        "pytorch/torchchat",
        "4c7183c2",
        "2.6.0 0.22.0 0.5.0 20241218",
        Move("2.7.0.dev20250119", "nightly", family("0.22.0.dev20250119", torchtune="0.6.0.dev20250119")),
    ),
    Replay("Lightning-AI/pytorch-lightning", "821611b5b3", "2.7.0", Move("2.7.1", "release")),
    Replay("kornia/kornia", "51fdc3362", "2.3.0", Move("2.3.1", "release")),
    Replay("karpathy/nanochat", "9c60dfb", "2.8 2.9.0", Move("2.9.1", "release")),
    Replay(
        "ahmetoner/whisper-asr-webservice", "5ece911", "2.6", Move("2.7.1", "release", family(audio="2.7.1"))
    ),
)
# These were chosen later, by their subjects, so the first counts on them were of rules that had not met them.
LATER = (
    Replay(
        "huggingface/lerobot",
        "1c388c000",
        "2.8.0 0.23.0 0.6.0",
        Move("2.10.0", "release", family("0.25.0", torchcodec="0.10.0")),
    ),
    Replay("microsoft/CyberBattleSim", "850fa70", "2.2.0", Move("2.7.0", "release")),
    Replay("invoke-ai/InvokeAI", "699736486b", "2.6", Move("2.7.0", "release")),
    Replay("bmaltais/kohya_ss", "67f5f7b1", "2.4 0.19", Move("2.5.0", "release", family("0.20.0"))),
    Replay("mosaicml/llm-foundry", "eeb7a79f1", "2.6", Move("2.7.0", "release")),
    Replay("LaurentMazare/tch-rs", "2f7d641", "2.9", Move("2.10.0", "release")),
    Replay("facebookresearch/fairchem", "c55b61b14", "2.8", Move("2.13.0", "release")),
    Replay("m-bain/whisperX", "617835d", "2.7", Move("2.8.0", "release", family(audio="2.8.0"))),
    Replay("remsky/Kokoro-FastAPI", "8a55cd5", "2.6", Move("2.7.1", "release")),
    Replay("predibase/lorax", "c57704b0", "2.2", Move("2.3.0", "release")),
)


def rewritten_lines(clone: Path, commit: str) -> dict[Place, tuple[str, str]]:
    """Each line that the commit removed, with the text that its hunk put there."""
    lines = {}
    for file in (git.ask(clone, "diff", "--name-only", "--diff-filter=M", "HEAD", commit) or "").splitlines():
        diff = git.ask(clone, "diff", "-U0", "HEAD", commit, "--", file) or ""
        for hunk in re.finditer(r"(?m)^@@ -(\d+).*\n((?:[-+\\].*\n?)*)", diff):
            added = "\n".join(re.findall(r"(?m)^\+(.*)", hunk[2]))
            for number, text in enumerate(re.findall(r"(?m)^-(.*)", hunk[2]), int(hunk[1])):
                lines[file, number] = (text.strip(), added)
    return lines


def replay(case: Replay, parent: Path, commit: str, *, verbose: bool) -> Counter[str]:
    survey = scan(parent)
    edits = plan_edits(survey, case.move)
    rewritten = rewritten_lines(parent, commit)
    old = re.compile(rf"(?<![\d.])(?:{'|'.join(map(re.escape, case.old.split()))})")
    values: dict[Place, list[str]] = {}
    for change in edits.changes:
        values.setdefault((change.file, change.line), []).append(change.new)
    listed = {(each.file, each.line) for each in edits.left_alone}
    locks = {mention.file for mention in survey.mentions if mention.role == "lock"}
    counts = Counter({"listed in all": len(listed)})
    for place in sorted({*values, *(place for place, (text, _) in rewritten.items() if old.search(text))}):
        if place[0] in locks:
            continue
        if place not in values:
            kind = "listed" if place in listed else "missed"
        elif place not in rewritten:
            kind = "extra"
        else:
            kind = "same" if all(value in rewritten[place][1] for value in values[place]) else "different"
        counts[kind] += 1
        if verbose or kind not in ("same", "listed"):
            text = rewritten[place][0] if place in rewritten else edits.sources[place[0]].lines[place[1] - 1]
            print(f"  {kind}: {place[0]}:{place[1]}: {text.strip()[:150]}", file=sys.stderr)
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clones", type=Path)
    parser.add_argument("projects", nargs="*", help="default: all")
    parser.add_argument("-v", "--verbose", action="store_true", help="print every line that counts")
    args = parser.parse_args()
    print("| Project | Commit | To |", " | ".join(KINDS), "| listed in all |")
    print("| --- " * (len(KINDS) + 4) + "|")
    missed = 0
    for case in (*FIRST, *LATER):
        name = case.project.partition("/")[2]
        if args.projects and name not in args.projects:
            continue
        clone = (args.clones / name).resolve()
        commit = git.run(clone, "rev-parse", case.commit).decode().strip()
        with tempfile.TemporaryDirectory() as scratch:
            git.check_out(
                clone, git.run(clone, "rev-parse", f"{commit}^").decode().strip(), Path(scratch, name)
            )
            counts = replay(case, Path(scratch, name), commit, verbose=args.verbose)
        figures = " | ".join(str(counts[kind]) for kind in (*KINDS, "listed in all"))
        print(f"| {name} | {case.commit[:7]} | {case.move.torch} | {figures} |", flush=True)
        missed += counts["missed"]
    print(f"\n{time.process_time():.1f} CPU seconds")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
