"""What `run --failed` keeps of the run before it. It is in run.json, so a report needs no other run."""

from dataclasses import dataclass

from pinbump.model.outcomes import TestKey


@dataclass(frozen=True)
class RetriedTest:
    """A test that did not pass."""

    classname: str
    name: str
    nodeid: str = ""
    headline: str = ""  # of its cause
    cause: str = ""  # the id of that cause
    blocked: bool = False  # it stood in the way of a pass
    # Digests of the causes for which the baseline failed. None if its result says nothing of an edit.
    baseline_causes: tuple[str, ...] | None = None
    repeat: int = 1  # how many attempts it takes to tell that an intermittent failure is gone
    was_lost: bool = False  # it did not run, so a skip is nothing new
    may_need_others: bool = False  # it has not been seen to fail without the tests that run before it
    subtests: tuple[str, ...] = ()  # the labels of those that failed

    @property
    def key(self) -> TestKey:
        return (self.classname, self.name)


@dataclass(frozen=True)
class RetriedJob:
    """What is still to be put right in one job of a candidate."""

    cell: str
    suite: str
    tests: tuple[RetriedTest, ...] = ()
    nodeids: tuple[str, ...] | None = None  # what to run. None if it takes the whole suite to show the fault
    went_wrong: bool = False  # the job as a whole, as when it crashed
    keyword: str = ""  # the -k of the first run
    others_judged: bool = False  # some test passed in this job of the first run
    # Every test that failed on the baseline before any edit. None if the baseline did not get through.
    failed_on_baseline: tuple[TestKey, ...] | None = None
