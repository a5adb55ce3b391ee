"""What an exit status says about how a process died."""

from unittest import mock

from pinbump.util.crashes import Crash, crash_of


def test_exit_status_3_is_an_abort_on_windows_alone():
    for platform, crash in {"win32": Crash("SIGABRT"), "linux": None}.items():
        with mock.patch("sys.platform", platform):
            assert crash_of(3) == crash
