"""The pytest plugin that pinbump starts a cell's tests with. Like its helpers, it imports nothing of pinbump.

Its orders come in a JSON file, which jobs/invocation.py writes. It sets pytest's options from inside,
since a project may have turned off the plugin that an option on the command line would belong to.
"""

from __future__ import annotations

import json
import os
import re
import warnings
from collections.abc import Generator
from functools import lru_cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pytest
from pinbump_journal import Recorder, Supervisor
from pinbump_output import Trimmer
from pinbump_selection import Selector

# The project's own options must not let one failure hide the others, wait for a person, or
# choose tests by an earlier run or by the age of their files.
_OVERRULED = {
    "maxfail": 0,
    "continue_on_collection_errors": True,
    "tbstyle": "short",
    "color": "no",
    "stepwise": False,
    "stepwise_skip": False,
    "stepwise_reset": False,
    "lf": False,
    "failedfirst": False,
    "newfirst": False,
    "usepdb": False,
    "trace": False,
    "looponfail": False,
}
_RUNNERS = ("_pytest.", "xdist.", "__channelexec__", "pinbump_")


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    parser.addoption("--pinbump-orders", help="the file that says what pinbump wants run")
    if not pluginmanager.has_plugin("cacheprovider"):
        parser.addini("cache_dir", "pinbump sets it")
    # A broken release of a plugin may lack its own module, and would stop pytest on any torch.
    for distribution in metadata.distributions():
        for entry in distribution.entry_points:
            if entry.group == "pytest11" and not find_spec(re.split(r"[.: ]", entry.value)[0]):
                print(f"pinbump left out the plugin {entry.name}, whose module is not installed")
                pluginmanager.set_blocked(entry.name)


@lru_cache(maxsize=None)
def _read_orders(path: str) -> dict[str, Any]:
    return dict(json.loads(Path(path).read_bytes()))


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, args: list[str]
) -> Generator[None, None, None]:
    """As a wrapper this precedes pytest-cov, which asks this early whether there will be workers."""
    early = early_config.known_args_namespace
    orders = _read_orders(early.pinbump_orders)
    plugins, workers = early_config.pluginmanager, orders["workers"]
    has_xdist = hasattr(early, "numprocesses")
    if workers and not has_xdist and not plugins.is_blocked("xdist"):
        plugins.import_plugin("xdist", consider_entry_points=True)
        has_xdist = True
    if has_xdist:
        early.numprocesses = workers
        if not workers:
            early.dist, early.distload = "no", False
        options_end = args.index("--") if "--" in args else len(args)
        # pinbump restarts pytest after a crash. xdist's own restart can hang, or crash there without end.
        args[options_end:options_end] = [f"-n{workers}", "--max-worker-restart=0"]
    if workers and "PYTEST_XDIST_WORKER" in os.environ:
        # A rerun has one worker, which must see the variables that the first attempt saw.
        os.environ["PYTEST_XDIST_WORKER_COUNT"] = str(orders["worker_count"])
    yield


@pytest.hookimpl(hookwrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, None, None]:
    option = config.option
    orders = _read_orders(option.pinbump_orders)
    if not orders["attached"]:
        vars(option).update(_OVERRULED)
    if orders["keyword"].strip():
        own = option.keyword.strip()
        option.keyword = f"({own}) and ({orders['keyword']})" if own else orders["keyword"]
    yield


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    orders = _read_orders(config.option.pinbump_orders)
    _steady_plugins(config)
    selector = Selector(config, orders)
    config.pluginmanager.register(selector)
    if orders["attached"]:
        return
    folder = Path(orders["folder"])
    worker = getattr(config, "workerinput", {}).get("workerid")
    # Hooks are called last to first, so the recorder sees each warning before it is made plain.
    config.pluginmanager.register(_PlainReports(config) if worker else Supervisor(folder))
    if worker or not getattr(config.option, "numprocesses", None):
        config.pluginmanager.register(Recorder(folder, worker or "main", orders["timeout"], selector))
        if config.getoption("capture", "") == "fd":
            config.pluginmanager.register(Trimmer(config.pluginmanager.get_plugin("capturemanager")))


def _steady_plugins(config: pytest.Config) -> None:
    """Cells must differ only in torch, and a verdict is about tests, not about coverage."""
    for option, seed in (("randomly_seed", 1), ("random_order_seed", "1")):
        if str(getattr(config.option, option, "")).startswith("default"):
            setattr(config.option, option, seed)
    if coverage := config.pluginmanager.get_plugin("_cov"):
        coverage.options.cov_fail_under = 0


class _PlainReports:
    """xdist can send only plain values. Any other would fail a test that passes without xdist."""

    def __init__(self, config: pytest.Config) -> None:
        self._warning_hook = config.hook.pytest_warning_recorded

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        """xdist's controller imports each warning's class, and dies if only a worker can."""
        for hook in self._warning_hook.get_hookimpls():
            if not hook.function.__module__.startswith(_RUNNERS):
                return  # the project's own hook may want the real class
        own = warning_message.category
        plain = next(kind for kind in own.__mro__ if kind.__module__ == "builtins")
        if plain is not own:
            warning_message.category = plain
            warning_message.message = plain(f"{own.__name__}: {warning_message.message}")

    @pytest.hookimpl(hookwrapper=True)
    def pytest_report_to_serializable(self, report: Any) -> Generator[None, None, None]:
        report.user_properties = _plain(getattr(report, "user_properties", []))
        context = getattr(report, "context", None)
        if hasattr(context, "kwargs"):
            object.__setattr__(context, "msg", _plain(report.context.msg))
            object.__setattr__(context, "kwargs", _plain(report.context.kwargs))
        yield


def _plain(value: object) -> Any:
    if value is None or type(value) in (str, int, float, bool):
        return value
    if type(value) is dict:
        return {str(name): _plain(item) for name, item in value.items()}
    if type(value) is list or type(value) is tuple:
        return type(value)(map(_plain, value))
    try:
        return repr(value)
    except Exception:
        return object.__repr__(value)
