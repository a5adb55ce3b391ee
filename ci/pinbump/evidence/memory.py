"""A job whose largest process needs much more memory, or much more of a GPU's."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pinbump.evidence.kind import Additions, Collected, EvidenceKind, Repeat
from pinbump.evidence.repeats import Readings, Steadiness, steadiness_of_growth
from pinbump.model.results import JobResult, Pair, Record, State
from pinbump.model.specs import JobSpec
from pinbump.model.triage import Difference
from pinbump.util.text import megabytes

# What is worth telling. Whether it is real is for the repeats to say.
_MUCH_MORE, _LEAST_BYTES = 1.5, 100e6
_WORDS = {"host": "", "device": " of the GPU's"}


class Memory(EvidenceKind):
    name = "memory"
    heading = "Time and memory"
    counted_as = "needing much more memory"

    def collect(self, job: JobSpec, folder: Path) -> Additions | None:
        if not job.suite.run_by.runs_tests:
            return None
        return Additions({"PINBUMP_MEMORY": str(folder)}, plugins=("pinbump_memory",))

    def read(self, collected: Collected) -> Iterator[Record]:
        if not (processes := list(collected.notes())):
            return
        largest = max(processes, key=lambda each: each["own"])
        # A child that is no Python, or that was forked, leaves no note of its own.
        noted = max(each["peak"] for each in processes) * 1.05
        silent = [each["children"] for each in processes if each["children"] > noted]
        yield {
            "host": max([largest["own"], *silent]),
            "device": max(each["device"] for each in processes),
            "test": "" if silent else collected.clean(largest["test"]),
        }

    def measured(self, job: JobResult) -> list[str]:
        return ["memory"] if self.name in job.evidence else []

    def to_repeat(self, pair: Pair) -> Repeat | None:
        for where in self._suspects(pair):
            if steadiness_of_growth(self._readings(pair, where), _is_much_more) is Steadiness.UNDECIDED:
                return Repeat(whole=True)
        return None

    def compare(self, pair: Pair) -> Iterator[Difference]:
        for where, first_runs in self._suspects(pair).items():
            readings = self._readings(pair, where)
            if (steadiness := steadiness_of_growth(readings, _is_much_more)) is not Steadiness.NOISE:
                before, now = map(megabytes, readings.medians(*first_runs))
                change = f"{before} → {now}{_WORDS[where]}{readings.caveat(steadiness)}"
                test = self._test(pair) if where == "host" else ""
                yield Difference(
                    "memory",
                    f"the suite {pair.candidate.suite}: {change}",
                    tests=(test,) if test else (),
                    is_unproven=not readings.repeats,
                )

    def _suspects(self, pair: Pair) -> dict[str, tuple[float, float]]:
        """The peaks of the first runs, for each kind of memory in which they are far apart."""
        jobs, found = (pair.baseline, pair.candidate), {}
        for where in _WORDS if all(job.state is State.COMPLETED and not job.not_run for job in jobs) else ():
            before, now = (self._peak(job.evidence, where) for job in jobs)
            if before and now and _is_much_more(before, now) and self._did_the_same(pair):
                found[where] = before, now
        return found

    def _readings(self, pair: Pair, where: str) -> Readings[float]:
        return Readings.of(pair.candidate.reruns, lambda rerun: self._peak(rerun.evidence, where))

    def _peak(self, evidence: Mapping[str, Sequence[Record]], where: str) -> float | None:
        return max((record[where] for record in evidence.get(self.name, ())), default=None)

    def _test(self, pair: Pair) -> str:
        return str(max(pair.candidate.evidence[self.name], key=lambda record: record["host"])["test"])

    def _did_the_same(self, pair: Pair) -> bool:
        """A test that stops early on the baseline, or that is not there, takes less of everything."""
        passed = {test.key for test in pair.baseline.tests if test.passed}
        nodeid = self._test(pair)
        hungry = [test for test in pair.candidate.tests if test.nodeid == nodeid]
        return bool(passed) and (not hungry or any(test.key in passed for test in hungry))


def _is_much_more(before: float, now: float) -> bool:
    return now >= before * _MUCH_MORE and now - before >= _LEAST_BYTES
