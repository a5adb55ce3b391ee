"""The stage that proves causes by experiment, once a run has its report. It changes no verdict.

What is known of a cause replaces its explanation in the candidate's result, step by step, so nothing is lost
when the time runs out.
"""

import math
import tempfile
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

from pinbump.model.explanation import Explanation
from pinbump.model.triage import Triage
from pinbump.pipeline.confirm.explaining import explainer_of
from pinbump.pipeline.folder import TRIAGE_FILE, RunFolder, shown_path, today
from pinbump.pipeline.inquiry import Inquiry, OutOfTime, Shared
from pinbump.pipeline.lab import Lab
from pinbump.pipeline.ledger import Ledger
from pinbump.pipeline.questions import Unexplained, open_questions
from pinbump.sources.runs import triage_run
from pinbump.triage.history import with_history_of

_CAUSES_IN_A_RUN, _SECONDS_IN_A_RUN = 5, 120


def on_first_causes(lab: Lab, triage: Triage) -> tuple[Triage, int]:
    """What a run has time for, and how many causes are left. Nothing that happens here ends the run."""
    try:
        if questions := open_questions(lab, triage):
            with lab.folder.exclusive():
                triage, _ = experiment(lab, triage, questions[:_CAUSES_IN_A_RUN], _SECONDS_IN_A_RUN)
            return triage, len(open_questions(lab, triage))
    except KeyboardInterrupt:
        pass
    except Exception as error:
        lab.progress.say(f"warning: the experiments stopped: {error!r}")
    return triage, 0


def experiment(
    lab: Lab, triage: Triage, questions: Sequence[Unexplained], seconds: float = math.inf
) -> tuple[Triage, bool]:
    """Answer what the time allows, and rewrite the report. Also says whether that was interrupted."""
    results, interrupted = dict(lab.ledger.results), False
    ids = {each.cell for each in questions}
    ids |= {lab.scope.matrix.cell(each).baseline for each in ids}
    with tempfile.TemporaryDirectory(prefix="pinbump-") as scratch:
        # Whatever befalls a cell now must not reach its result.
        ledger = Ledger(lab.ledger.run, RunFolder(Path(scratch)), lab.progress)
        ledger.results.update(results)
        shared = Shared(replace(lab, ledger=ledger), time.monotonic() + seconds)
        specs = [lab.scope.spec(lab.scope.matrix.cell(each)) for each in ids]
        try:
            with lab.progress.shown(), lab.machine.claim(specs, waits=seconds == math.inf):
                for question, found in _answers(shared, questions):
                    result = results[question.cell]
                    jobs = [
                        replace(job, explanations=job.explanations | {question.digest: found})
                        if job.suite == question.suite
                        else job
                        for job in result.jobs
                    ]
                    results[question.cell] = replace(result, jobs=tuple(jobs))
                    lab.folder.write_result(results[question.cell])
        except KeyboardInterrupt:
            interrupted = True
        except OutOfTime:
            pass
        except OSError as error:
            lab.progress.say(f"warning: the experiments stopped: {error}")
    if results != lab.ledger.results:
        lab.ledger.results.update(results)
        if (lab.folder.path / TRIAGE_FILE).exists():  # a cell's job on GitHub leaves the report to another
            triage = _rewritten(lab, triage)
    return triage, interrupted


def _rewritten(lab: Lab, triage: Triage) -> Triage:
    """As of the day of the run, since a `known` entry may have expired by now. A run can pass midnight."""
    began = date.fromisoformat(lab.ledger.run.started[:10])
    for day in (began, began + timedelta(days=1), today()):
        again = triage_run(lab.ledger.run, lab.ledger.results, day, shown_path(lab.folder.path))
        if again.verdict is triage.verdict:
            lab.folder.write_reports(again := with_history_of(again, triage))
            return again
    lab.progress.say("warning: this pinbump judges the run otherwise. `pinbump report` rewrites its report")
    return triage


def _answers(shared: Shared, questions: Sequence[Unexplained]) -> Iterator[tuple[Unexplained, Explanation]]:
    """The questions take turns, so that the slow steps of one come after the quick steps of all."""
    waiting = deque((each, _steps(shared, each)) for each in questions)
    while waiting:
        question, steps = waiting.popleft()
        if found := next(steps, None):
            yield question, found
            waiting.append((question, steps))


def _steps(shared: Shared, question: Unexplained) -> Iterator[Explanation]:
    lab = shared.lab
    cell = lab.scope.matrix.cell(question.cell)
    if explainer := explainer_of(lab, cell):
        yield from Inquiry(shared, question, cell, explainer).steps()
    else:
        lab.progress.say(f"warning: no experiment can run in {cell.id}: it or its baseline cannot be set up")
