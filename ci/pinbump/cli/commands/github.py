"""pinbump github"""

import json
import os
import tempfile
from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from pinbump.bump.bumping import WRITTEN_FILE, BumpRequest, run_bump
from pinbump.cli.commands.triage import of_pull_request
from pinbump.environment.places import cell_folder
from pinbump.github import cache, posts, pull_request, runner
from pinbump.github.annotations import annotations_of
from pinbump.github.api import Api, ApiError, Forbidden
from pinbump.github.artifacts import newest_uploads, previous_run
from pinbump.github.cell_job import is_worth_a_rerun, run_planned
from pinbump.github.deliveries import Deliveries
from pinbump.github.executions import last_executions
from pinbump.github.gather import gather
from pinbump.github.layout import JOBS_FILE, Layout, submodules_for, uses_lfs
from pinbump.github.planning import plan_jobs
from pinbump.github.pull_request_jobs import pull_request_of
from pinbump.github.relevance import is_unrelated
from pinbump.github.runner import current_run
from pinbump.github.tools import prepare_runner
from pinbump.matrix.load import load_matrix
from pinbump.model.results import RUN_FILE, Run
from pinbump.model.specs import Request
from pinbump.model.triage import Triage
from pinbump.pipeline.earlier_runs import find_earlier
from pinbump.pipeline.experiments import on_first_causes
from pinbump.pipeline.folder import TRIAGE_FILE, RunFolder, now, shown_path
from pinbump.pipeline.lab import Lab
from pinbump.pipeline.merge import Merged, with_deleted_tests
from pinbump.pipeline.runs import run_matrix, write_report
from pinbump.pipeline.scope import Scope, load_scope
from pinbump.report.markdown import render_markdown
from pinbump.report.terminal import show_triage
from pinbump.util import storage
from pinbump.util.errors import Exit, PinbumpError
from pinbump.util.text import count

SUMMARY_LIMIT = 1 << 20
_UNRELATED = "Nothing was tested: this change touches neither the pin nor a watched file."


def main(args: Namespace) -> int:
    try:
        runner.export_secrets()
        return _STEPS[args.step](args)
    except PinbumpError as error:
        runner.annotate("error", str(error))
        return error.status


def _scope(args: Namespace, *, require_all: bool) -> Scope:
    request = Request(
        args.matrix,
        args.profile,
        [args.cell] if args.cell else [],
        require_all=require_all,
        base=args.base,
        only_pin=bool(args.base),
        quick=args.quick,
    )
    return load_scope(request)


def _plan(args: Namespace) -> int:
    prefix = f"pinbump-{args.name}-{current_run().attempt}"
    with runner.shielded():
        # Every cell is given a runner, so one that is "not run here" was given the wrong one.
        scope = _scope(args, require_all=True)
        unrelated = is_unrelated(scope, args.watch.split())
        jobs = [] if unrelated else plan_jobs(scope, args.out, args.history)
        print(_UNRELATED if unrelated else f"Planned {count(len(jobs), 'job')}")
    runner.set_outputs(jobs=json.dumps([asdict(job) | {"title": job.title} for job in jobs]))
    if unrelated:
        runner.add_summary(f"{_UNRELATED}\n")
        runner.set_outputs(unrelated="true")
    else:
        runner.set_outputs(prefix=prefix)
    return Exit.PASS


def _cell(args: Namespace) -> int:
    layout = storage.read_json(args.plan / JOBS_FILE, Layout)
    job = layout.job(args.job_id)
    with runner.shielded():
        lab = run_planned(job, layout, args.plan, args.out)
    lock, folder = lab.scope.locks[job.cell], os.environ.get("UV_CACHE_DIR")
    may_save = args.cache_bytes and lab.ledger.results[job.cell].installed
    environments = [cell_folder(lab.scope.matrix.project, cell) for cell in lab.scope.matrix.cells]
    if may_save and lock and folder and cache.trim(Path(folder), lock, args.cache_bytes, environments):
        runner.set_outputs(cache="save")
    return Exit.INCONCLUSIVE if is_worth_a_rerun(lab, job) else Exit.PASS


def _run(args: Namespace) -> int:
    with runner.shielded():
        scope = _scope(args, require_all=False)
        prepare_runner(scope.cells)
        outcome = run_matrix(lab := Lab.open(scope, args.out))
        triage = outcome.triage if outcome.interrupted else on_first_causes(lab, outcome.triage)[0]
    status = _show(triage, Path(), scope.run.matrix_file)
    return Exit.INTERRUPTED if outcome.interrupted else status


def _previous(args: Namespace) -> int:
    run = current_run()
    try:
        found = previous_run(Api.of(run), run, f"pinbump-{args.name}-report")
        print(f"The previous report is run {found}'s." if found else "There is no previous report.")
        runner.set_outputs(run=found or "")
    except ApiError as error:
        runner.annotate("warning", f"The previous report could not be found. {error}")
    return Exit.PASS


def _report(args: Namespace) -> int:
    folder = RunFolder.at(args.out)
    with tempfile.TemporaryDirectory(prefix="pinbump-") as scratch:
        merged = _gather(args, Path(scratch).resolve())
        merged.copy_into(folder)
    earlier = find_earlier([args.history], merged.run.profile)
    triage = write_report(merged.run, merged.results, folder, earlier)
    return _show(triage, args.checkout, merged.run.matrix_file)


def _gather(args: Namespace, scratch: Path) -> Merged:
    plan, run = RunFolder(args.plan.resolve()), current_run()
    try:
        planned = storage.read_json(plan.path / RUN_FILE, Run)
        layout = storage.read_json(plan.path / JOBS_FILE, Layout)
    except storage.UnreadableFile:
        # Still a report, so that an earlier pass does not stay on the pull request.
        note = "The plan job left no readable plan. Its log says why"
        return Merged(Run(now(), (), (), profile=args.profile, notes=(note,)), {}, {})
    try:
        jobs = Api.of(run).each(f"actions/runs/{run.id}/jobs", "jobs", filter="all")
        executions = last_executions(jobs, args.name)
    except ApiError as error:
        runner.annotate("notice", f"The jobs' states are unknown. {error}")
        executions = {}
    uploads = newest_uploads(args.downloads, args.prefix)
    deliveries = Deliveries(plan, planned, uploads, executions, run.attempt, scratch / "jobs")
    merged = gather(deliveries, layout)
    return with_deleted_tests(merged, plan, args.checkout)


def _show(triage: Triage, checkout: Path, matrix_file: str = "matrix.yaml") -> Exit:
    with runner.shielded():
        show_triage(triage)
    runner.add_summary(render_markdown(triage, SUMMARY_LIMIT))
    for annotation in annotations_of(triage, checkout, Path(matrix_file).parent.as_posix()):
        runner.annotate(**asdict(annotation))
    runner.set_outputs(verdict=triage.verdict.value)
    return triage.verdict.status


def _post(args: Namespace) -> int:
    """The report has given the verdict. A post that cannot be made does not change it."""
    run, triage = current_run(), storage.read_json(args.report / TRIAGE_FILE, Triage)
    keep, needs = (
        (posts.keep_comment, "pull-requests") if args.step == "comment" else (posts.keep_issue, "issues")
    )
    if args.step == "comment" and not run.pull_request:
        print("This run has no pull request to comment on.")
        return Exit.PASS
    try:
        print(keep(Api.of(run), run, args.name, triage))
    except Forbidden as error:
        why = f"That takes `{needs}: write`, which a fork's token never has"
        runner.annotate("notice", f"No {args.step} was posted; see the report's summary. {why}. {error}")
    except ApiError as error:
        runner.annotate("warning", f"No {args.step} was posted; see the report's summary. {error}")
    return Exit.PASS


def _triage(args: Namespace) -> int:
    """This run belongs to the default branch, so the pull request's verdict does not turn it red."""
    run = current_run()
    number = pull_request_of(Api.of(run), runner.event().get("workflow_run", {}))
    if not number:
        print("No open pull request has that run's commit as its newest.")
        return Exit.PASS
    with runner.shielded():
        triage, _ = of_pull_request(
            Namespace(**vars(args), pr=number, repo=run.repository, comment=True, history=[])
        )
        show_triage(triage)
    runner.add_summary(render_markdown(triage, SUMMARY_LIMIT))
    runner.set_outputs(verdict=triage.verdict.value)
    return Exit.PASS


def _submodules(args: Namespace) -> int:
    matrix = load_matrix(args.matrix, args.profile)
    runner.set_outputs(submodules=submodules_for(matrix), lfs="true" if uses_lfs(matrix.project) else "")
    return Exit.PASS


def _bump(args: Namespace) -> int:
    request = Request(args.matrix, args.profile)
    with runner.shielded():
        prepare_runner(load_matrix(args.matrix, args.profile).cells)
        status = run_bump(BumpRequest("latest", request, args.channel, write=True, out=args.out))
    if (args.out / TRIAGE_FILE).is_file():
        _show(storage.read_json(args.out / TRIAGE_FILE, Triage), Path(), shown_path(args.matrix))
    if status == Exit.PASS and (args.out / WRITTEN_FILE).is_file() and pull_request.save_patch(args.out):
        runner.set_outputs(changed="true")
    return status


def _propose(args: Namespace) -> int:
    run = current_run()
    runner.annotate("notice", pull_request.propose(Api.of(run), run, f"pinbump/{args.name}", args.bump))
    return Exit.PASS


_STEPS: dict[str, Callable[[Namespace], int]] = {
    "plan": _plan,
    "cell": _cell,
    "run": _run,
    "previous": _previous,
    "report": _report,
    "comment": _post,
    "issue": _post,
    "triage": _triage,
    "submodules": _submodules,
    "bump": _bump,
    "propose": _propose,
}
