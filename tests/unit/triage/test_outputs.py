"""Which lines of two outputs are set side by side."""

from types import SimpleNamespace

import pytest

from pinbump.evidence import KINDS
from pinbump.model.results import Installed, JobResult, State
from pinbump.report.markdown import render_markdown
from support.results import matrix_triage, passing


def triage_of(*outputs):
    jobs = []
    for text, torch in zip(outputs, ("2.11.0", "2.16.0"), strict=True):
        job = JobResult("unit", State.COMPLETED, (passing("t"),), printed=text)
        environment = SimpleNamespace(installed=Installed(torch, ""))
        records = KINDS["output"].read(SimpleNamespace(result=job, environment=environment, clean=str))
        jobs.append(JobResult("unit", State.COMPLETED, job.tests, evidence={"output": tuple(records)}))
    return matrix_triage(jobs)


@pytest.mark.parametrize(
    ("before", "now"),
    [
        ("iter 1: loss 0.5, time 812.33ms", "iter 1: loss 0.5, time 97.10ms"),
        ("epoch 1 | ms/batch 12.1 | 1,204 tokens/s", "epoch 1 | ms/batch 9.9 | 988 tokens/s"),
        ("Elapsed: 0:01:07, took 3.2", "Elapsed: 0:00:59, took 11.25"),
        ("done in 1m 12s", "done in 58.2 seconds"),
        ("2026-01-02 10:11:12,345 INFO go", "2026-01-02 10:13:00,001 INFO go"),
        (
            "\r 10%|█  | 1/10 [00:01<00:09, 1.0it/s]\r100%|██| 10/10 [00:09<00:00]\nok",
            "\r5it [00:01, 4it/s]ok",
        ),
        ("saved /tmp/pinbump-a/tmp/model.pt", "saved /tmp/pinbump-b/tmp/model.pt"),
        ("PyTorch 2.11.0 <Net at 0x7f0123456789>", "PyTorch 2.16.0 <Net at 0x7f9876543210>"),
        ("\x1b[32mok\x1b[0m\r\n", "/a/b.py:3: UserWarning: new\n  x = f()\nok\n"),
    ],
)
def test_noise_is_no_difference(before, now):
    assert triage_of(before, now).observations == ()


@pytest.mark.parametrize(
    ("before", "now"),
    [
        ("loss 0.51234567, time 8ms", "loss 0.51234569, time 9ms"),
        ("100%|██| 10/10 [00:09<00:00]acc 91%", "100%|██| 10/10 [00:07<00:00]acc 90%"),
        ("beta: 0.9", "beta: 0.8"),
        ("saved /tmp/a/best.pt", "saved /tmp/a/last.pt"),
        ("a", "a\nb"),
    ],
)
def test_a_result_is(before, now):
    assert triage_of(before, now).observations[0].data["differing"] == 1


def test_a_long_output_is_bounded_and_keeps_its_end():
    before, now = ("\n".join(f"{'x' * 300} step {n} loss {n + d}" for n in range(9000)) for d in (0, 1))
    markdown = render_markdown(triage_of(before, now))
    assert len(markdown) < 6000
    assert "step 8999 loss 9000" in markdown
    assert "Only the first and the last 500 lines" in markdown
