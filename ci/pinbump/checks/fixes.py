"""The edits that carry a use of torch over a change and keep its behaviour, on the old torch and the new.

tests/real_wheels/test_fixes.py compares the values before and after each.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar, cast

import libcst as cst
import libcst.matchers as m
from libcst.metadata import (
    ClassScope,
    ImportAssignment,
    MetadataWrapper,
    PositionProvider,
    QualifiedNameProvider,
    QualifiedNameSource,
    Scope,
    ScopeProvider,
)

from pinbump.checks.changes import changes_named

Arguments = list[cst.Arg]
_Definition = TypeVar("_Definition", bound=cst.FunctionDef | cst.ClassDef)
SCRIPT = "torchscript-script"
_TIGHT = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))
_TRUE, _FALSE = m.Name("True"), m.Name("False")
_TAKES_ITS_DTYPE = m.Call(m.Attribute(attr=m.Name(m.MatchRegex("(as_)?tensor|full|arange"))))


def _option(arguments: Arguments, keyword: str, rewrite: Callable[[cst.Arg], cst.Arg]) -> Arguments | None:
    """Rewrite the one option of a function of a matrix, whether it is given by place or by keyword."""
    if not arguments or arguments[0].keyword or any(each.star for each in arguments):
        return None
    is_option = m.Arg(keyword=None) | m.Arg(keyword=m.Name(keyword))
    return [arguments[0], *(rewrite(each) if m.matches(each, is_option) else each for each in arguments[1:])]


def _named(argument: cst.Arg, keyword: str) -> cst.Arg:
    return argument.with_changes(
        keyword=cst.Name(keyword), equal=argument.equal if argument.keyword else _TIGHT
    )


def _upper_by_keyword(arguments: Arguments) -> Arguments | None:
    return _option(arguments, "upper", lambda upper: _named(upper, "upper"))


def _some_as_mode(arguments: Arguments) -> Arguments | None:
    def as_mode(some: cst.Arg) -> cst.Arg:
        reduced, complete = cst.SimpleString('"reduced"'), cst.SimpleString('"complete"')
        mode: cst.BaseExpression = reduced if m.matches(some.value, _TRUE) else complete
        if not m.matches(some.value, _TRUE | _FALSE):
            mode = cst.IfExp(_parenthesized(some.value), reduced, complete)
        return _named(some, "mode").with_changes(value=mode)

    return _option(arguments, "some", as_mode)


def _parenthesized(value: cst.BaseExpression) -> cst.BaseExpression:
    if value.lpar or not isinstance(value, cst.IfExp | cst.Lambda | cst.NamedExpr):
        return value
    return value.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])


def _without(keyword: str, value: m.BaseMatcherNode) -> Callable[[Arguments], Arguments | None]:
    def rewrite(arguments: Arguments) -> Arguments | None:
        kept = [each for each in arguments if not m.matches(each, m.Arg(value, m.Name(keyword)))]  # type: ignore[arg-type]
        if len(kept) == len(arguments):
            return None
        if kept and kept[-1] is not arguments[-1]:
            kept[-1] = _ending_like(kept[-1], arguments[-1])
        return kept

    return rewrite


def _ending_like(argument: cst.Arg, other: cst.Arg) -> cst.Arg:
    return argument.with_changes(comma=other.comma, whitespace_after_arg=other.whitespace_after_arg)


def _with_strict(arguments: Arguments) -> Arguments | None:
    if not arguments or any(
        each.star or m.matches(each, m.Arg(keyword=m.Name("strict"))) for each in arguments
    ):
        return None
    *others, last = arguments
    strict = _ending_like(cst.Arg(cst.Name("True"), cst.Name("strict"), _TIGHT), last)
    return [*others, _ending_like(last, cst.Arg(last.value)), strict]


class Fix(NamedTuple):
    since: str  # the oldest torch on which it was shown to keep behaviour
    arguments: Callable[[Arguments], Arguments | None] = list  # None if this call has no safe edit
    function: str = ""  # another to call, from `torch`


_PLAIN_VALUE = m.Name() | m.Integer() | m.Attribute(m.Name() | m.Attribute(m.Name()))
# By the id of the row in changes.toml.
FIXES = {
    "cholesky": Fix("1.13", _upper_by_keyword, "linalg.cholesky"),
    "qr": Fix("1.13", _some_as_mode, "linalg.qr"),
    SCRIPT: Fix("1.13"),
    "profiler-use-cuda": Fix("1.13", _without("use_cuda", _FALSE)),
    "scheduler-verbose": Fix("2.2", _without("verbose", _PLAIN_VALUE)),
    "export-strict": Fix("2.5", _with_strict),
    "export-for-training": Fix("2.8", function="export.export"),
}


@dataclass(frozen=True)
class Targets:
    """What may be edited in one module."""

    rows: Mapping[int, Collection[str]]  # by line: the rows of the table that the check found there
    methods: Collection[tuple[int, str]]  # each line and name where a method is known to be a Tensor's
    is_used_as_script: Callable[[str], bool]  # whether some file needs this function to be TorchScript
    is_imported_elsewhere: Callable[[str], bool]
    loads_scripts: Callable[[], bool]  # a saved script finds its classes only among those that were scripted


def fixed(module: cst.Module, targets: Targets) -> tuple[cst.Module, int]:
    """The edited module, and the number of uses that were edited."""
    wrapper = MetadataWrapper(module)
    editor = _Editor(wrapper.module, targets)
    return wrapper.visit(editor), editor.edits


def comments_in(node: cst.CSTNode) -> Counter[str]:
    return Counter(cst.ensure_type(each, cst.Comment).value for each in m.findall(node, m.Comment()))


class _Editor(cst.CSTTransformer):
    METADATA_DEPENDENCIES = (PositionProvider, QualifiedNameProvider, ScopeProvider)

    def __init__(self, module: cst.Module, targets: Targets) -> None:
        self.edits = 0
        self._module, self._targets = module, targets
        self._replaced: set[cst.CSTNode] = set()  # the variables that edits have taken out
        self._needs_torch = False

    def _scope(self, node: cst.CSTNode) -> Scope:
        scope = self.get_metadata(ScopeProvider, node)
        assert scope
        return scope

    def _line(self, node: cst.CSTNode) -> int:
        return self.get_metadata(PositionProvider, node).end.line

    def _imported_as(self, node: cst.BaseExpression) -> str:
        """Its dotted name, if it comes from an import and can mean nothing else."""
        names = self.get_metadata(QualifiedNameProvider, node, set())
        imported = [each.name for each in names if each.source is QualifiedNameSource.IMPORT]
        root = _root(node)
        if len(names) != 1 or not imported or not isinstance(root, cst.Name):
            return ""
        is_only_imported = all(isinstance(each, ImportAssignment) for each in self._scope(node)[root.value])
        return imported[0] if is_only_imported else ""

    def _rows(self, function: cst.BaseExpression, name: str) -> list[str]:
        found = self._targets.rows.get(self._line(function), ())
        return [row.id for row in changes_named(name) if row.id in found]

    def leave_Call(self, original_node: cst.Call, updated_node: cst.Call) -> cst.BaseExpression:
        function = original_node.func
        if self._line(function) not in self._targets.rows:
            return updated_node
        name, arguments = self._imported_as(function), list(updated_node.args)
        if name == "torch.jit.script" and self._rows(function, name):
            return self._unscripted(original_node, updated_node)
        is_method = not name and self._is_tensors_method(function)
        if is_method:
            method = cst.ensure_type(updated_node.func, cst.Attribute)
            name, arguments = f"torch.Tensor.{method.attr.value}", [cst.Arg(method.value), *arguments]
        for row in self._rows(function, name):
            fix = FIXES[row]
            rewritten = None if row == SCRIPT else fix.arguments(arguments)
            if rewritten is None:
                continue
            edited = updated_node.with_changes(args=rewritten)
            if fix.function:
                torch = self._torch_for(function)
                edited = edited.with_changes(func=cst.parse_expression(f"{torch or 'torch'}.{fix.function}"))
            if (not fix.function or torch) and comments_in(edited) == comments_in(updated_node):
                self._note_edit(function if fix.function and not is_method else None)
                return edited
        return updated_node

    def _note_edit(self, replaced: cst.BaseExpression | None) -> None:
        self.edits += 1
        if replaced:
            self._replaced.add(replaced)

    def _is_tensors_method(self, function: cst.BaseExpression) -> bool:
        """The check names only the line, so a line with two such methods is left alone."""
        if not isinstance(function, cst.Attribute) or m.matches(function.value, m.Call(m.Name("super"))):
            return False
        line, method = self._line(function), function.attr.value
        if (line, method) not in self._targets.methods:
            return False
        alike = m.findall(self._module, m.Attribute(attr=m.Name(method)))
        return sum(self._line(each) == line for each in alike) == 1

    def _torch_for(self, function: cst.BaseExpression) -> str:
        """The variable that holds torch where this call stands. It is empty if there can be none."""
        root = _root(function)
        if isinstance(root, cst.Name) and root is not function and self._imported_as(root) == "torch":
            return root.value
        imports = self._torch_imports()
        bindings = self._scope(function)["torch"]
        if not imports or not all(_binds_torch(getattr(each, "node", None)) for each in bindings):
            return ""
        earlier = [each for each in imports if self._line(each) < self._line(function)]
        self._needs_torch |= bool(earlier) and not any(map(_binds_torch, earlier))
        return "torch" if earlier else ""

    def _torch_imports(self) -> list[cst.CSTNode]:
        """Those that always run."""
        lines = [line for line in self._module.body if isinstance(line, cst.SimpleStatementLine)]
        return [each for line in lines for each in line.body if _imports_from_torch(each)]

    def _unscripted(self, original: cst.Call, updated: cst.Call) -> cst.BaseExpression:
        """`f` for `torch.jit.script(f)`, where f is a plain function of this file."""
        scope = self._scope(original)
        match original.args:
            case [cst.Arg(cst.Name(variable), None, star="")] if not isinstance(scope, ClassScope):
                definitions = [getattr(each, "node", None) for each in scope[variable]]
            case _:
                return updated
        kept_as = m.findall(self._module, m.Assign(value=m.MatchIfTrue(lambda value: value is original)))
        holders = [self._module.code_for_node(each).partition("=")[0].strip() for each in kept_as]
        is_argument = m.findall(self._module, m.Arg(m.MatchIfTrue(lambda value: value is original)))
        is_owner = m.findall(self._module, m.Attribute(m.MatchIfTrue(lambda value: value is original)))
        if (
            is_argument
            or is_owner
            or comments_in(original)
            or any(map(self._targets.is_used_as_script, holders))
        ):
            return updated
        if len(definitions) != 1 or not isinstance(definitions[0], cst.FunctionDef):
            return updated
        if definitions[0].decorators or not self._runs_alike_as_python(definitions[0]):
            return updated
        self._note_edit(original.func)
        return cst.Name(variable, updated.lpar, updated.rpar)

    def leave_FunctionDef(
        self, original_node: cst.FunctionDef, updated_node: cst.FunctionDef
    ) -> cst.FunctionDef:
        """Drop `@torch.jit.script`, where it is applied first."""
        if not original_node.decorators:
            return updated_node
        *others, last = original_node.decorators
        name = self._imported_as(last.decorator)
        if name != "torch.jit.script" or not self._rows(last.decorator, name):
            return updated_node
        is_static = any(m.matches(each.decorator, m.Name("staticmethod")) for each in others)
        becomes_a_method = isinstance(self._scope(original_node), ClassScope) and not is_static
        if becomes_a_method or self._targets.is_used_as_script(original_node.name.value):
            return updated_node
        if not self._runs_alike_as_python(original_node):
            return updated_node
        self._note_edit(last.decorator)
        return _without_last_decorator(updated_node)

    def leave_ClassDef(self, original_node: cst.ClassDef, updated_node: cst.ClassDef) -> cst.ClassDef:
        """Python runs a scripted class as it is written, and TorchScript compiles any class that it meets."""
        if len(original_node.decorators) != 1:
            return updated_node
        decorator = original_node.decorators[0].decorator
        name = self._imported_as(decorator)
        if name != "torch.jit.script" or not self._rows(decorator, name) or self._targets.loads_scripts():
            return updated_node
        self._note_edit(decorator)
        return _without_last_decorator(updated_node)

    def _runs_alike_as_python(self, function: cst.FunctionDef) -> bool:
        """TorchScript copies lists and dicts, makes a float of an int, and answers `is_scripting`."""
        parameters = [each for each in function.params.params if each.annotation]
        floats = [m.Name(each.name.value) for each in parameters if m.findall(each, m.Name("float"))]
        for call in m.findall(function.body, _TAKES_ITS_DTYPE) if floats else ():
            if m.findall(call, m.OneOf(*floats)) and not m.findall(call, m.Arg(keyword=m.Name("dtype"))):
                return False
        is_container = m.Name(m.MatchRegex("(?i)list|dict"))
        for parameter in (each for each in parameters if m.findall(each, is_container)):
            given = m.Name(parameter.name.value)
            item = m.Subscript(given)
            changes = m.Attribute(
                given,
                m.Name(
                    m.MatchRegex("append|extend|insert|pop.*|remove|clear|sort|reverse|update|setdefault")
                ),
            )
            stores = m.AssignTarget(item) | m.AugAssign(given | item) | m.Del(item)
            needs_a_list = m.BinaryOperation(left=given) | m.BinaryOperation(right=given)
            if set(m.findall(function.body, changes | stores | needs_a_list)) - _after_rebinding(
                function, given
            ):
                return False
        reached: list[cst.CSTNode] = [function]
        for each in reached:  # the list grows
            names = {cst.ensure_type(name, cst.Name).value for name in m.findall(each, m.Name())}
            if "is_scripting" in names:
                return False
            defined = [other for other in self._module.body if isinstance(other, cst.FunctionDef)]
            reached += [other for other in defined if other.name.value in names and other not in reached]
        return True

    def leave_Module(self, original_node: cst.Module, updated_node: cst.Module) -> cst.Module:
        """Take out the imports that the edits have left unused, and add `import torch` if they need it."""
        body: list[cst.BaseStatement] = []
        carried: list[cst.EmptyLine] = []  # the comments of a line that is gone
        for before, line in zip(original_node.body, updated_node.body, strict=True):
            line = line.with_changes(leading_lines=[*carried, *line.leading_lines]) if carried else line
            carried = []
            statements = before.body if isinstance(before, cst.SimpleStatementLine) else []
            if self._needs_torch and any(map(_imports_from_torch, statements)):
                self._needs_torch = False
                body.append(
                    cst.parse_statement("import torch").with_changes(leading_lines=line.leading_lines)
                )
                line = line.with_changes(leading_lines=[])
            if len(statements) == 1 and isinstance(statements[0], cst.ImportFrom):
                kept = self._still_imported(statements[0])
                if (
                    not kept
                    and before is not original_node.body[-1]
                    and not comments_in(line.with_changes(leading_lines=[]))
                ):
                    carried = list(line.leading_lines)
                    continue
                if kept and comments_in(kept) == comments_in(statements[0]):
                    line = line.with_changes(body=[kept])
            body.append(line)
        return updated_node.with_changes(body=body)

    def _still_imported(self, statement: cst.ImportFrom) -> cst.ImportFrom | None:
        names: Sequence[cst.ImportAlias] = (
            [] if isinstance(statement.names, cst.ImportStar) else statement.names
        )
        kept = [
            each
            for each in names
            if not self._is_unused(statement, each.evaluated_alias or each.evaluated_name)
        ]
        if len(kept) == len(names):
            return statement
        return (
            statement.with_changes(names=[*kept[:-1], kept[-1].with_changes(comma=names[-1].comma)])
            if kept
            else None
        )

    def _is_unused(self, statement: cst.ImportFrom, variable: str) -> bool:
        references = {use.node for binding in self._scope(statement)[variable] for use in binding.references}
        if not references or not references <= self._replaced:
            return False
        is_listed = m.findall(
            self._module, m.SimpleString(m.MatchRegex(f"['\"]{variable}['\"]"))
        )  # in __all__
        return not is_listed and not self._targets.is_imported_elsewhere(variable)


def _without_last_decorator(node: _Definition) -> _Definition:
    *others, last = node.decorators
    remark = last.trailing_whitespace
    comment = [cst.EmptyLine(comment=remark.comment, newline=remark.newline)] if remark.comment else []
    lines = [*last.leading_lines, *comment, *node.lines_after_decorators]
    above, below = ([], lines) if others else (lines, [])
    edited = node.with_changes(
        decorators=others, leading_lines=[*node.leading_lines, *above], lines_after_decorators=below
    )
    return cast(_Definition, edited)


def _after_rebinding(function: cst.FunctionDef, variable: m.Name) -> set[cst.CSTNode]:
    """The nodes where a parameter holds a value of the function's own, as after `if x is None: x = []`."""
    rebinds = m.SimpleStatementLine(
        [m.Assign([m.AssignTarget(variable)], m.List() | m.ListComp() | m.Dict() | m.Call())]
    )
    nodes: set[cst.CSTNode] = set()
    for block in m.findall(function, m.IndentedBlock()):
        lines = cst.ensure_type(block, cst.IndentedBlock).body
        for place, line in enumerate(lines):
            if m.matches(line, rebinds) and len(m.findall(line, variable)) == 1:
                nodes.update(
                    node for later in lines[place + 1 :] for node in m.findall(later, m.MatchIfTrue(bool))
                )
    return nodes


def _root(node: cst.BaseExpression) -> cst.BaseExpression:
    while isinstance(node, cst.Attribute):
        node = node.value
    return node


def _imports_from_torch(statement: cst.CSTNode) -> bool:
    if isinstance(statement, cst.Import):
        return any(m.matches(_root(each.name), m.Name("torch")) for each in statement.names)
    if not isinstance(statement, cst.ImportFrom) or statement.relative or not statement.module:
        return False
    return m.matches(_root(statement.module), m.Name("torch"))


def _binds_torch(statement: cst.CSTNode | None) -> bool:
    """Whether it is `import torch`, or the import of a submodule under its full name."""
    names = statement.names if isinstance(statement, cst.Import) else ()
    return any(m.matches(_root(each.name), m.Name("torch")) and not each.asname for each in names)
