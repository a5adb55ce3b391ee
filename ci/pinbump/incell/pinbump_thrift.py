"""A pytest plugin that runs inside a cell, and spares it two costs that have nothing to do with the tests."""

import sys
import warnings
from collections.abc import Callable
from typing import Any

import pytest

_RUNNERS = ("_pytest.", "xdist.", "__channelexec__", "pinbump_")


def _with_room(call: Callable[[], Any]) -> Any:
    return call()


# Since 3.11 Python keeps frames in 16 KiB chunks, and maps and unmaps one on each call that crosses the
# end of the last. A hot loop at an unlucky depth takes twice as long. A huge frame gets a chunk of twice
# its size, whose other half then holds every frame below it.
_with_room.__code__ = _with_room.__code__.replace(co_stacksize=1 << 16)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Any:
    hooks = config.hook.pytest_cmdline_main.get_hookimpls()  # the last is called first, and wrappers are last
    plugins = [hook.plugin for hook in hooks]
    entered = [*plugins[plugins.index(sys.modules[__name__]) :], *(h.plugin for h in hooks if h.hookwrapper)]
    rest = config.pluginmanager.subset_hook_caller("pytest_cmdline_main", entered)
    return _with_room(lambda: rest(config=config))


def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        config.pluginmanager.register(_PlainWarnings(config))


class _PlainWarnings:
    """xdist's controller imports the module of each warning's class, and with it all of torch."""

    def __init__(self, config: pytest.Config) -> None:
        self._hook = config.hook.pytest_warning_recorded

    @pytest.hookimpl(tryfirst=True)
    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        listeners = (hook.function.__module__ for hook in self._hook.get_hookimpls())
        if not all(module.startswith(_RUNNERS) for module in listeners):
            return  # the project's own hook may want the real class
        own = warning_message.category
        plain = next(kind for kind in own.__mro__ if kind.__module__ == "builtins")
        if plain is not own:
            warning_message.category = plain
            warning_message.message = plain(f"{own.__name__}: {warning_message.message}")
