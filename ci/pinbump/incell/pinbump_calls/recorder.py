"""Watches a process's calls into torch, and keeps a sample of them.

A TorchFunctionMode sees each operation on tensors. If the project or a dependency made it, it is the
call. If torch's own Python made it, the call is the outermost function of torch on the stack, such as
`trunc_normal_` or `Adam.step`, and its arguments are read from its frame. So pickling, scripting
and signatures stay as they are. Only what touches no tensor, as a scheduler, has to be wrapped.
"""

from __future__ import annotations

import atexit
import contextlib
import dis
import functools
import inspect
import linecache
import os
import re
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from types import CodeType, FrameType, FunctionType
from typing import Any, Callable

import torch
from pinbump_memory import meter
from pinbump_start import after_import, place_of, quietly
from torch import _C
from torch.overrides import _pop_mode, _push_mode

from pinbump_calls import calls, names
from pinbump_calls.sampling import Sample, Store

_ALWAYS_EXAMINED = 4
# Past these seconds and this share of the process's time, calls are examined ever more rarely.
_FREE_SECONDS, _SHARE_OF_TIME = 0.3, 0.02
# Calls whose result at a tie or a bound is a convention get so many times that, and some seconds each.
_MORE_FOR_EDGES, _SECONDS_FOR_EDGES = 4, 0.05
# Any mode makes tiny operations several times slower. So once recording has cost these seconds and this
# share of the process's time it rests, and each further test is recorded only for its first moments.
_PATIENCE, _SHARE_OF_PATIENCE, _LEAST_FOR_A_TEST = 300, 0.15, 0.1
_LARGE = 1 << 18  # elements, from which looking at a tensor takes memory that matters
# torch's dispatch to a mode cannot be timed here. It takes one to two times as long as a look at a call.
_DISPATCH_PER_LOOK = 1.5
_TORCH = str(Path(torch.__file__).parent) + os.sep
_OURS = str(Path(__file__).parent) + os.sep
_DEVICE_MODE = str(Path(_TORCH, "utils", "_device.py"))
_DEVICE_IS_LOWEST = tuple(map(int, torch.__version__.split(".")[:2])) >= (2, 5)
_FRAME = re.compile(r'File "(.+?)", line (\d+)')
_PLUMBING = "<plumbing>"
_HANDLE = torch.overrides.handle_torch_function.__code__
# torch 1.13 reaches every mode through this one.
_RELAY = getattr(torch.overrides, "_TorchFunctionStackMode", None)
_RELAY = _RELAY and _RELAY.__torch_function__.__code__
# These take a slower path, with other results, while any mode is active.
_HAVE_FAST_PATHS = tuple(
    each.forward.__code__
    for each in (torch.nn.MultiheadAttention, torch.nn.TransformerEncoderLayer, torch.nn.TransformerEncoder)
)
_WITHOUT_TRANSFORMS = getattr(_C, "_DisableFuncTorch", contextlib.nullcontext)
_QUESTIONS = frozenset(("__get__", "dim", "size", "numel", "__len__", "stride", "is_contiguous"))


def _call(function: Any, args: Any, kwargs: Any) -> Any: return function(*args, **kwargs)  # fmt: skip


def _calling_from(frame: FrameType) -> Any:
    """`_call`, as if it stood at that frame's line, so that a warning names the line that it always did."""
    code = _call.__code__.replace(
        co_filename=frame.f_code.co_filename, co_firstlineno=frame.f_lineno or 1, co_name=_PLUMBING
    )
    return FunctionType(code, frame.f_globals)


class _Site:
    """One instruction that calls into torch."""

    def __init__(self, frame: FrameType) -> None:
        self.code = frame.f_code  # kept alive, since its address is a key
        self.call = _calling_from(frame)
        self.is_torch = _is_torch(frame)
        self.is_device_mode = self.code.co_filename == _DEVICE_MODE
        self.has_fast_path = any(self.code is each for each in _HAVE_FAST_PATHS)
        instruction = dis.opname[self.code.co_code[frame.f_lasti]]
        self.is_operator = instruction.startswith(("BINARY_", "INPLACE_", "UNARY_", "COMPARE_"))
        self.samples: dict[str, Sample] = {}


def _is_torch(frame: FrameType) -> bool:
    code = frame.f_code
    return code.co_filename.startswith((_TORCH, _OURS, "<eval_with_key>")) or code.co_name == _PLUMBING


def _must_be_lowest(mode: Any) -> bool:
    """The mode of `set_default_device`. That of `with torch.device()` has its class, but is never entered."""
    return type(mode).__name__ == "DeviceContext" and hasattr(mode, "old_device") and _DEVICE_IS_LOWEST


def _caller_of_mode(frame: Any) -> Any:
    if frame.f_code is _RELAY:
        frame = frame.f_back
    if frame.f_code is _HANDLE:  # a function in Python has passed itself on
        frame = frame.f_back.f_back
        if frame.f_code.co_name in ("fn", "wrapped") and _is_torch(frame):
            frame = frame.f_back
    return frame


class Recorder(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, folder: str, project: str) -> None:
        super().__init__()
        self._folder, self._project = folder, Path(project).resolve()
        self._sites: dict[tuple[int, int], _Site] = {}
        self._files: dict[str, str] = {}
        self._visits: set[Any] = set()
        self._left_out: set[Any] = set()
        self._started, self._spent, self._searched = perf_counter(), 0.0, 0.0
        self._names = names.names()
        self._functions: dict[int, list[Any]] = {}  # by the address of their code
        for each in self._names:
            if isinstance(inspect.unwrap(each), FunctionType):
                self._functions.setdefault(id(inspect.unwrap(each).__code__), []).append(each)
        self._open()
        self._costs[None] = perf_counter() - self._started

    def _open(self) -> None:
        self._costs: dict[Any, float] = defaultdict(float)  # the seconds that recording took, by test
        self._cost, self._is_resting = 0.0, False
        self._store, self._busy = Store(self._folder), threading.Lock()

    def start(self) -> None:
        self._enter()
        atexit.register(self._finish)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._open)
        self._follow_threads()
        self._follow_backward()
        for cls in (torch.nn.Module, torch.optim.Optimizer, torch.distributions.Transform):
            self._follow(cls, "__init__")
        for cls in _scheduler_classes():
            for method in {"__init__", "step"}.intersection(vars(cls)):
                self._follow(cls, method)
        after_import("torch.export", self._avoid_export)
        after_import("torch._dynamo.eval_frame", self._avoid_compiling)
        after_import("torch._dynamo.output_graph", self._follow_compiled)

    def _finish(self) -> None:
        was_pushed_out = not self._leave()
        with contextlib.suppress(Exception):
            if was_pushed_out:
                self._store.note(ended_early=True)
            costs = [
                (os.fsdecode(test or "").rpartition(" (")[0], cost) for test, cost in self._costs.items()
            ]
            self._store.note(costs=costs)
            files = [inspect.getattr_static(each, "__file__", None) for each in list(sys.modules.values())]
            self._store.note(
                imported=sorted({self._in_project(each) for each in files if isinstance(each, str)})
            )

    # Seeing calls

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call, kwargs, started, spent = _call, kwargs or {}, perf_counter(), self._spent
        try:
            frame = _caller_of_mode(sys._getframe(1))
            site = self._site(frame)
            call = site.call
            while site.is_device_mode:  # inside `with torch.device()`, which only passes the call on
                frame = _caller_of_mode(frame.f_back)
                site = self._site(frame)
            if not site.is_torch:
                name = self._names.get(function, "")
                name = names.as_operator(name) if site.is_operator else name
                self._see(frame, name, lambda: (args, kwargs), function=function)
            elif site.has_fast_path or getattr(function, "__name__", "") not in _QUESTIONS:
                self._see_inside(frame, function, args, kwargs)
                if site.has_fast_path:
                    self._stay_out_of(frame)
        except Exception:
            pass  # a fault of the recorder is not the project's
        frame = None
        took = perf_counter() - started
        look = max(0, took - (self._spent - spent))
        cost, test = took + look * _DISPATCH_PER_LOOK, _ENVIRONMENT.get(_TEST_VARIABLE)
        self._costs[test] += cost
        self._cost += cost
        is_too_dear = self._cost > _PATIENCE + _SHARE_OF_PATIENCE * (started - self._started)
        if is_too_dear and self._costs[test] > _LEAST_FOR_A_TEST:
            quietly(self._rest)
        return call(function, args, kwargs)

    def _site(self, frame: FrameType) -> _Site:
        key = id(frame.f_code), frame.f_lasti
        return self._sites.get(key) or self._sites.setdefault(key, _Site(frame))

    def _see_inside(self, frame: Any, function: Any, args: Any, kwargs: Any) -> None:
        """An operation of torch's own Python. The first in a public function shows that function's call."""
        inside = []
        while _is_torch(frame):
            inside.append(frame)
            frame = frame.f_back
        has_unstorable = False
        for each in reversed(inside):
            # This flag of a frame matters only to a tracer of lines, so it can mark those already seen.
            if not each.f_trace_lines:
                return
            name, method, thing = self._called_in(each)
            if name:
                if self._see(frame, name, functools.partial(_arguments, each, thing, method), method):
                    each.f_trace_lines = False
                    return
                has_unstorable = True
        name = self._names.get(function, "") if has_unstorable else ""
        if isinstance(function, names.OPERATORS):
            name = names.of_operator(function)
        self._see(frame, name, lambda: (args, kwargs))

    def _called_in(self, frame: FrameType) -> tuple[str, str, Any]:
        """The public name that the frame runs, its method if it is a class, and the function or object."""
        code = frame.f_code
        for function in self._functions.get(id(code), ()):
            # Functions that one factory made, as `unique` and `lu`, differ only in their closures.
            cells = zip(code.co_freevars, inspect.unwrap(function).__closure__ or ())
            if all(frame.f_locals.get(name) is cell.cell_contents for name, cell in cells):
                return self._names[function], "", function
        if code.co_varnames[:1] != ("self",) or (code.co_name[0] == "_" and code.co_name[1] != "_"):
            return "", "", None
        thing = frame.f_locals.get("self")
        if code.co_filename.startswith("<eval_with_key>"):
            return "torch.export.export" if "_in_spec" in vars(thing) else "", "", thing
        name = "" if isinstance(thing, torch.nn.ModuleList) else names.public_class(thing)
        if name and code.co_name in names.methods_of(thing):
            return name, code.co_name, thing
        if name and getattr(inspect.unwrap(names.look_up(name).__init__), "__code__", None) is code:
            with self._absent():
                is_on_meta = _C._len_torch_function_stack() and torch.empty(0).is_meta
            return "" if is_on_meta else name, "", names.look_up(name)
        return "", "", None

    def _see(
        self,
        caller: FrameType,
        name: str,
        arguments: Callable[[], tuple[Any, Any]],
        method: str = "",
        function: Any = None,
        **context: Any,
    ) -> bool:
        """Note the use of torch, and keep the call if it is of a new sort. False if it cannot be kept."""
        site, title = self._site(caller), name + method
        sample = site.samples.get(title) or site.samples.setdefault(title, Sample(name))
        sample.count += 1
        origin = self._origin(caller)
        # Far faster than os.environ, and pytest's variable reaches child processes.
        visit = origin and (id(origin.f_code), origin.f_lasti), _ENVIRONMENT.get(_TEST_VARIABLE)
        is_new_visit = visit not in sample.visits
        if not is_new_visit and (not name or sample.is_unstorable or not self._has_time_for(sample)):
            return not sample.is_unstorable
        if not self._busy.acquire(blocking=False):
            return True
        started, is_kept, is_paused = perf_counter(), False, False
        try:
            if is_new_visit:
                sample.visits.add(visit)
                self._note_visit(caller, self._place(origin), name)
            if name and _is_watched():
                self._note_left_out(name, method, origin)
            elif name and not sample.is_unstorable:
                with _C.DisableTorchFunction(), _WITHOUT_TRANSFORMS():
                    args, kwargs = arguments()
                    if is_paused := any(isinstance(x, torch.Tensor) and x.numel() > _LARGE for x in args):
                        meter.pause()
                    if is_kept := sample.is_new_sort(method, args, kwargs):
                        if isinstance(function, FunctionType):
                            kwargs = _without_defaults(function, kwargs, caller)
                        call = calls.capture(name, args, kwargs, method, **context)
                        self._store.keep(call, origin=self._place(origin), test=_test())
        except Exception as error:
            if not isinstance(error, calls.Unstorable):
                self._store.note(fault=f"{name}: {error!r}")
            if not isinstance(error, calls.HasNoValues):
                self._note_left_out(name, method, origin)
            # Where a method fails so, the operations inside it are kept in its place.
            sample.is_unstorable = len(sample.edges) <= 1 and bool(method or name.startswith("torch.export"))
        finally:
            if is_paused:
                meter.resume()
            took = perf_counter() - started
            self._spent += took
            if not (is_kept or is_new_visit):
                self._searched += took
                sample.searched += took
            self._busy.release()
        return not sample.is_unstorable

    def _has_time_for(self, sample: Sample) -> bool:
        if sample.count <= _ALWAYS_EXAMINED or sample.count & (sample.count - 1) == 0:
            return True
        allowed = _FREE_SECONDS + _SHARE_OF_TIME * (perf_counter() - self._started)
        if sample.has_edges:
            return self._searched < allowed * _MORE_FOR_EDGES or sample.searched < _SECONDS_FOR_EDGES
        return sample.reads_values and self._searched < allowed

    # Where in the project

    def _in_project(self, file: str) -> str:
        """The file's name from the project's root, or nothing if it is not the project's."""
        if file not in self._files:
            found, path = "", Path(file)
            if path.parent.name.startswith("ipykernel_") or file.startswith("<ipython-input"):
                found = "<notebook>"
            elif "site-packages" in path.parts:  # the project may be installed as a wheel
                inner = Path(*path.parts[path.parts.index("site-packages") + 1 :])
                held = [each for each in (inner, "src" / inner) if os.path.isfile(self._project / each)]
                found = held[0].as_posix() if held else ""
            elif os.path.isfile(path) and self._project in path.resolve().parents:
                found = path.resolve().relative_to(self._project).as_posix()
            self._files[file] = found
        return self._files[file]

    def _origin(self, frame: FrameType | None) -> FrameType | None:
        while frame and not self._in_project(frame.f_code.co_filename):
            frame = frame.f_back
        return frame

    def _place(self, frame: FrameType | None) -> tuple[str, int, str] | None:
        if not frame:
            return None
        file, line = place_of(frame.f_code.co_filename, frame.f_lineno)
        name = self._in_project(file)
        # A notebook's cell has no file, so its line is found again by its text.
        return name, line, linecache.getline(file, line).strip() if name == "<notebook>" else ""

    def _note_visit(self, frame: FrameType | None, place: Any, name: str) -> None:
        lines = []
        while frame := self._origin(frame):
            if (line := (self._in_project(frame.f_code.co_filename), frame.f_lineno)) not in self._visits:
                self._visits.add(line)
                lines.append(line)
            frame = frame.f_back
        visit = (place, name, _test())
        if lines or visit not in self._visits:
            self._visits.add(visit)
            self._store.note(visit=visit, lines=lines)

    def _note_left_out(self, name: str, method: str, origin: FrameType | None) -> None:
        if (call := (self._place(origin), name, method)) not in self._left_out:
            self._left_out.add(call)
            self._store.note(left_out=call)

    def _note_traced(self, traced: Any) -> None:
        """The lines that a graph was traced from have run, though the mode was not there to see them."""
        with contextlib.suppress(Exception):
            text = "".join({node.meta.get("stack_trace") or "" for node in traced.graph.nodes})
            found = {(self._in_project(file), int(line)) for file, line in _FRAME.findall(text)}
            self._store.note(lines=sorted(found))

    # Where the mode must not be seen, and where it does not reach

    def _leave(self) -> bool:
        """Take the mode off this thread's stack, and say whether it was there."""
        modes = [_pop_mode() for _ in range(_C._len_torch_function_stack())]
        for mode in reversed(modes):
            if mode is not self:
                _push_mode(mode)
        return any(mode is self for mode in modes)

    def _enter(self) -> None:
        """It goes under the other modes, since each ends by taking the top one off."""
        if self._is_resting:
            return
        modes = [
            self,
            *reversed([_pop_mode() for _ in range(_C._len_torch_function_stack())]),
        ]
        for mode in sorted(modes, key=_must_be_lowest, reverse=True):
            _push_mode(mode)

    @contextlib.contextmanager
    def _absent(self) -> Iterator[None]:
        was_there = self._leave()
        try:
            yield
        finally:
            if was_there:
                self._enter()

    def _rest(self) -> None:
        """torch puts the mode back after an operation, so it leaves at the project's next call or return."""

        def watch(frame: FrameType, event: str, argument: Any) -> None:
            if not _is_torch(frame) and (not self._is_resting or self._leave()):
                sys.setprofile(None)

        if sys.getprofile() is None:
            self._store.note(ended_early=True)
            self._is_resting = True
            sys.setprofile(watch)

    def wake(self) -> None:
        if self._is_resting:
            self._leave()
            self._is_resting = False
            self._enter()

    def _stay_out_of(self, frame: FrameType) -> None:
        """Leave once the present operation is over, and come back when the frame returns."""
        target, has_left = id(frame), False

        def watch(current: FrameType, event: str, argument: Any) -> None:
            nonlocal has_left
            if id(current) != target and id(current.f_back) != target:
                return
            if not has_left and (id(current) == target or event == "call"):
                has_left = self._leave()
            if id(current) == target and event == "return":
                sys.setprofile(None)
                if has_left:
                    self._enter()

        if sys.getprofile() is None:
            sys.setprofile(watch)

    def _follow_threads(self) -> None:
        """Each thread has its own stack of modes."""
        run = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

        def run_recorded(thread: threading.Thread) -> None:
            self._enter()
            try:
                run(thread)
            finally:
                self._leave()

        threading.Thread._bootstrap_inner = run_recorded  # type: ignore[attr-defined]

    def _follow_backward(self) -> None:
        """`backward()` has passed through the mode, which is therefore off when it reaches a Function's."""
        apply = torch.autograd.function.BackwardCFunction.apply

        @functools.wraps(apply)
        def apply_recorded(node: Any, *args: Any) -> Any:
            if _C._len_torch_function_stack() or node._forward_cls.__module__.startswith("torch."):
                return apply(node, *args)
            self._enter()
            try:
                return apply(node, *args)
            finally:
                self._leave()

        torch.autograd.function.BackwardCFunction.apply = apply_recorded

    def _follow(self, cls: Any, method: str) -> None:
        """Wrap a method that may touch no tensor. A base class's `__init__` shows its subclass's."""
        function = vars(cls)[method]

        @functools.wraps(function)
        def recorded(thing: Any, /, *args: Any, **kwargs: Any) -> Any:
            call = _call
            if _C._len_torch_function_stack():  # not while compiling
                with contextlib.suppress(Exception):
                    site = self._site(sys._getframe(1))
                    call = site.call
                    if method == "step" and not site.is_torch:
                        name = names.public_class(thing)
                        self._see(sys._getframe(1), name, lambda: ((thing, *args), kwargs), method)
                    elif not site.is_torch:
                        self._see(sys._getframe(1), self._names.get(cls, ""), lambda: (args, kwargs))
                    elif cls not in _scheduler_classes():
                        self._see_inside(sys._getframe(1), None, (), {})
            return call(function, (thing, *args), kwargs)

        recorded.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
        setattr(cls, method, recorded)

    def _avoid_export(self, module: Any) -> None:
        export = module.export

        @functools.wraps(export)
        def export_unrecorded(*args: Any, **kwargs: Any) -> Any:
            with contextlib.suppress(Exception):
                self._see(sys._getframe(1), "", lambda: ((), {}))
            with self._absent():
                program = export(*args, **kwargs)
            self._note_traced(program)
            return program

        module.export = export_unrecorded

    def _avoid_compiling(self, module: Any) -> None:
        """Dynamo would trace the mode, and guard on it. Its contexts have hooks that run on entering."""
        initialise = module.OptimizeContext.__init__

        def step_out() -> Callable[[], None]:
            if not self._leave():
                return lambda: None
            with contextlib.suppress(Exception):
                self._see(_outside_torch(sys._getframe()), "", lambda: ((), {}))
            return self._enter

        @functools.wraps(initialise)
        def initialise_with_hook(context: Any, *args: Any, **kwargs: Any) -> None:
            initialise(context, *args, **kwargs)
            if hasattr(context, "enter_exit_hooks"):
                context.enter_exit_hooks.append(step_out)
            elif self._leave():  # an old torch has no hooks, so recording ends here
                self._store.note(ended_early=True)

        module.OptimizeContext.__init__ = initialise_with_hook

    def _follow_compiled(self, module: Any) -> None:
        """Keep each graph that dynamo hands to one of torch's own backends, with its inputs."""
        compile_graph = module.OutputGraph.call_user_compiler

        @functools.wraps(compile_graph)
        def compile_recorded(output: Any, graph: Any, *rest: Any, **options: Any) -> Any:
            backend = getattr(output.compiler_fn, "_torchdynamo_orig_backend", output.compiler_fn)
            backend = getattr(backend, "compiler_name", getattr(output.compiler_fn, "_compiler_name", ""))
            steps = None
            self._note_traced(graph)
            if backend in calls.BACKENDS and not output.export:
                with contextlib.suppress(Exception):  # now, as a backend may change the graph
                    steps = calls.Encoded(calls.capture("", [graph], {}).args[0])
            compiled = compile_graph(output, graph, *rest, **options)
            if not steps or calls.constants_of(steps.tree):
                if not output.export:
                    quietly(self._note_left_out, "torch.compile", "", self._origin(sys._getframe()))
                return compiled

            @functools.wraps(compiled)
            def run_recorded(*args: Any) -> Any:
                with contextlib.suppress(Exception):
                    caller = _outside_torch(sys._getframe())
                    self._see(caller, "torch.compile", lambda: ((steps, *args), {}), backend=backend)
                return compiled(*args)

            return run_recorded

        module.OutputGraph.call_user_compiler = compile_recorded


_ENVIRONMENT: dict[Any, Any] = os.environ._data  # type: ignore[attr-defined]
_TEST_VARIABLE = os.environ.encodekey("PYTEST_CURRENT_TEST")


def _test() -> str:
    return os.fsdecode(_ENVIRONMENT.get(_TEST_VARIABLE, "")).rpartition(" (")[0]


@functools.lru_cache(None)
def _scheduler_classes() -> set[Any]:
    classes = [each for each in vars(torch.optim.lr_scheduler).values() if isinstance(each, type)]
    return {each for each in classes if hasattr(each, "step") and not issubclass(each, torch.optim.Optimizer)}


def _outside_torch(frame: Any) -> Any:
    while _is_torch(frame):
        frame = frame.f_back
    return frame


def _is_watched() -> bool:
    """Whether something is watching operations, and would see the recorder's own."""
    return bool(
        _C._get_tracing_state()
        or _C._len_torch_dispatch_stack()
        or torch.autograd._profiler_enabled()
        or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
    )


def _arguments(frame: Any, thing: Any, method: str) -> tuple[list[Any], dict[str, Any]]:
    """What a function of torch was called with, from its frame. `thing` is it, its class or its object."""
    code: CodeType = frame.f_code
    known = inspect.getargvalues(frame)
    values = {name: known.locals[name] for name in known.args}
    if isinstance(thing, torch.fx.GraphModule):
        return [thing, *torch.utils._pytree.tree_leaves(list(values.values())[1:])], {}
    function = inspect.getattr_static(thing, "__init__") if isinstance(thing, type) else thing
    if method:
        function = inspect.getattr_static(thing, method)
    elif isinstance(thing, type):
        del values["self"]
        if issubclass(thing, torch.optim.Optimizer):  # its parameters may be a spent generator
            values["params"] = [torch.nn.Parameter(torch.zeros(2, 2))]
    values.pop("closure", None)
    optional = {each.name for each in _parameters(function) if each.default is not each.empty}
    positional = code.co_varnames[: code.co_argcount]
    args = [values.pop(name) for name in positional if name in values and name not in optional]
    if known.varargs:
        args += known.locals[known.varargs]
    if known.keywords:
        values.update(known.locals[known.keywords])
    return args, _without_defaults(function, values, _outside_torch(frame))


def _parameters(function: Any) -> list[inspect.Parameter]:
    is_python = isinstance(inspect.unwrap(function), FunctionType)
    parameters = inspect.signature(function).parameters.values() if is_python else ()
    return [each for each in parameters if each.name != "self"]


def _without_defaults(function: Any, kwargs: dict[str, Any], caller: FrameType) -> dict[str, Any]:
    """Each torch then uses its own default, unless the call gives the argument."""
    positions, keywords = _given(caller.f_code, caller.f_lasti)
    kept = dict(kwargs)
    for each in _parameters(function)[positions:]:
        if each.name in kept and each.name not in keywords and _is_default(kept[each.name], each.default):
            del kept[each.name]
    return kept


def _is_default(value: Any, default: Any) -> bool:
    """The function may have made a new tuple of it by now."""
    if type(value) is tuple and value:
        parts = default if type(default) is tuple else [default] * len(value)
        return len(parts) == len(value) and all(each is part for each, part in zip(value, parts))
    return value is default


def _given(code: CodeType, offset: int) -> tuple[int, set[str]]:
    """How many arguments the call at this instruction gives by position, and which by name."""
    *_, before, call = (each for each in _instructions(code) if each.offset <= offset)
    if call.opname == "CALL_FUNCTION_EX":  # with ** any word in the code may be one
        words = (word for each in code.co_consts for word in (each if type(each) is tuple else [each]))
        return 0, {word for word in words if type(word) is str}
    has_keywords = before.opname == "KW_NAMES" or call.opname.endswith("_KW")
    keywords = code.co_consts[before.arg or 0] if has_keywords else ()
    return max(0, (call.arg or 0) - len(keywords)) * call.opname.startswith("CALL"), set(keywords)


@functools.lru_cache(16)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname not in ("PRECALL", "EXTENDED_ARG")]
