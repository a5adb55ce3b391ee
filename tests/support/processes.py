import signal
import subprocess
import sys
import time

import psutil


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def heed_interrupts():
    """A test runner in the background ignores SIGINT, and its children would inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def start_pinbump(*arguments):
    return subprocess.Popen(
        [sys.executable, "-m", "pinbump", *arguments],
        preexec_fn=heed_interrupts,
        stderr=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        encoding="utf-8",
    )


def wait_until(condition, running=None):
    deadline = time.monotonic() + 240
    while not condition():
        assert not running or running.poll() is None, running.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.02)
