"""Writes decided tags into the text of a file, and leaves all else in it as it is."""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from devtypes._annotate import buffers
from devtypes._annotate.decisions import Decision
from devtypes._annotate.evidence import is_result
from devtypes._annotate.imports import Importer
from devtypes._annotate.wrapping import wrap_lines
from devtypes._core.sources import Source, SourceError
from devtypes._source.edits import Edit
from devtypes._source.syntax import Definition, Position, end, last_name, start
from devtypes._static.inferred import RESULT, Leaf

_COMPILERS = re.compile(
    r"\b(jit|script|script_method|triton|numba|njit|custom_op|triton_op|infer_schema|overload|no_type_check|register)\b"
)
"""The decorators that give annotations a meaning of their own."""
_READERS = re.compile(r"\b(jaxtyped|beartype|typechecked|validate_call|validate_arguments|dispatch)\b")
"""The decorators that evaluate annotations, and so cannot do with names that only type checkers see."""


@dataclass(frozen=True)
class Style:
    """Options for how device annotations and their imports are written into a file."""

    is_own_package: Callable[[str], bool]
    for_type_checking: bool = False
    """Whether the imports go under `if TYPE_CHECKING:`."""
    is_scripted: bool = False
    """Whether the project uses TorchScript, which reads `Tensor[Same]` but no `Annotated` and no union with it."""
    exported: Collection[str] = ()
    """If another file imports all of this one's names, those of ours that might replace one of the project's there."""
    line_length: int | None = None
    """The longest line that the project allows, if it says."""


class CannotWrite(Exception):
    """Raised with the reason why a function's tags cannot be written."""


class Writer:
    """Inserts device annotations into one file's text. `decided` has those for the definition on each line."""

    def __init__(self, source: Source, style: Style, decided: Mapping[int, Sequence[Decision]]) -> None:
        self._source, self._style, self._decided = source, style, decided
        self._tree = ast.parse(source.text)
        nodes = list(ast.walk(self._tree))
        self._functions = {node.lineno: node for node in nodes if isinstance(node, Definition)}
        self._classes = {node.lineno: node for node in nodes if isinstance(node, ast.ClassDef)}
        self._uses = Counter(node.id for node in nodes if isinstance(node, ast.Name))
        self._taken = {
            *self._uses,
            *(
                getattr(node, "asname", None) or getattr(node, "name", None) or getattr(node, "arg", None)
                for node in nodes
            ),
        }
        self._has_star_import = any(_is_unknown_star(node) for node in nodes)
        self._wrappers = _wrappers(nodes)
        self._imported = _imported_names(self._tree, style.for_type_checking)
        self._is_lazy = ("__future__", "annotations") in self._imported
        self._needed: dict[str, set[str]] = defaultdict(set)
        self.refused: dict[int, str] = {}
        """For each function that was left as it is, the reason."""

    def content(self) -> bytes:
        """Return the file with the tags and their imports. Raise SourceError if anything else would change."""
        edits: list[Edit] = []
        for line, decisions in self._decided.items():
            needed = {module: set(names) for module, names in self._needed.items()}
            try:
                if line in self._functions:
                    edits += self._function(self._functions[line], decisions)
                else:
                    edits += self._fields(self._classes[line], decisions)
            except CannotWrite as reason:
                self.refused[line], self._needed = str(reason), defaultdict(set, needed)
        if edits:
            edits += self._buffers()
            edits += self._imports()
        saved = self._source.saved
        spans = [
            (self._source.span(edit.line, edit.offset, edit.end_line, edit.end_offset), edit.text) for edit in edits
        ]
        spans.sort(key=lambda pair: pair[0])  # Insertions at one place keep their order.
        for (first, last), text in reversed(spans):
            saved = saved[:first] + self._source.escape(text) + saved[last:]
        if self._style.line_length is not None:
            saved = wrap_lines(saved, self._source.saved, self._style.line_length)
        if not _differs_only_in_annotations(self._source.text, Source(saved, self._source.encoding).text):
            raise SourceError("its layout leaves no safe place for the annotations or their imports")
        return saved.encode(self._source.encoding)

    def _function(self, node: Definition, decisions: Sequence[Decision]) -> list[Edit]:
        decorators = " ".join(map(ast.unparse, [*node.decorator_list, *self._wrappers[node.name]]))
        if _COMPILERS.search(decorators) or (self._style.for_type_checking and _READERS.search(decorators)):
            raise CannotWrite("a decorator reads its annotations")
        if "# type: (" in self._text((node.lineno, 0), start(node.body[0])):
            raise CannotWrite("its types are in a comment")
        edits: list[Edit] = []
        by_name = {decision.slot.name: decision for decision in decisions}
        for parameter in node.args.posonlyargs + node.args.args + node.args.kwonlyargs:
            if (decision := by_name.get(parameter.arg)) is not None:
                written = parameter.annotation
                edits += self._tag(written, [decision]) if written else self._new_parameter(parameter, decision)
        results = [decision for decision in decisions if is_result(decision.slot.name)]
        if results:
            edits += self._tag(node.returns, results) if node.returns else self._new_result(node, results)
        return edits

    def _fields(self, node: ast.ClassDef, decisions: Sequence[Decision]) -> list[Edit]:
        fields = (statement for statement in node.body if isinstance(statement, ast.AnnAssign))
        written = {last_name(field.target): field.annotation for field in fields}
        return [edit for decision in decisions for edit in self._tag(written[decision.slot.name], [decision])]

    def _buffers(self) -> list[Edit]:
        """Return the edits that declare the buffers which are read by the methods that get their first types."""
        module = self._imported.get(("torch", ""))
        tensor = f"{module}.Tensor" if module else self._imported.get(("torch", "Tensor"))
        if tensor is None or self._style.is_scripted:
            return []
        written = (self._functions.get(line) for line in self._decided if line not in self.refused)
        readers = [function for function in written if function is not None and not _has_types(function)]
        if self._style.for_type_checking and not self._is_lazy:
            tensor = f'"{tensor}"'  # The file may import torch under `if TYPE_CHECKING:`.
        lines = self._source.lines
        return [edit for cls in self._classes.values() for edit in buffers.declarations(cls, readers, tensor, lines)]

    def _tag(self, annotation: ast.expr, decisions: Sequence[Decision]) -> list[Edit]:
        """Return the edit that puts tags on the tensors of an existing annotation."""
        text, position = "", start(annotation)
        for leaf, tag in sorted((leaf, decision.tag) for decision in decisions for leaf in decision.slot.leaves):
            text += self._text(position, leaf.start) + self._tagged(leaf, tag)
            position = leaf.end
        text += self._text(position, end(annotation))
        return [Edit(*start(annotation), *end(annotation), self._finished(text))]

    def _tagged(self, leaf: Leaf, tag: str) -> str:
        written = self._text(leaf.start, leaf.end)
        # Replacing the last use of an imported name would leave that import unused.
        root = written.partition(".")[0]
        if leaf.is_plain and self._uses[root] > 1 and (root != "Tensor" or self._style.is_scripted):
            self._uses[root] -= 1
            return self._tensor(tag)
        if self._style.is_scripted:
            raise CannotWrite("TorchScript, which the project uses, could not read them")
        return f"{self._name('typing', 'Annotated')}[{written}, {self._name('devtypes', tag)}]"

    def _tensor(self, tag: str) -> str:
        return f"{self._name('devtypes', 'Tensor')}[{self._name('devtypes', tag)}]"

    def _new_type(self, decision: Decision) -> str:
        """Return the annotation for a parameter or a result that has none."""
        if decision.slot.is_tensor:
            return self._tensor(decision.tag) + (" | None" if decision.slot.is_optional else "")
        anything = self._name("typing", "Any")
        if not decision.tag:
            return anything
        return f"{self._name('typing', 'Annotated')}[{anything}, {self._name('devtypes', decision.tag)}]"

    def _new_parameter(self, parameter: ast.arg, decision: Decision) -> list[Edit]:
        text = ": " + self._finished(self._new_type(decision))
        line, offset = end(parameter)
        equals = re.match(rb"=(?! )", self._source.lines[line - 1].encode()[offset:])
        return [
            Edit(line, offset, line, offset + 1, f"{text} = ") if equals else Edit(line, offset, line, offset, text)
        ]

    def _new_result(self, function: Definition, decisions: Sequence[Decision]) -> list[Edit]:
        types = [self._new_type(decision) for decision in decisions]
        text = types[0] if decisions[0].slot.name == RESULT else f"tuple[{', '.join(types)}]"
        position = self._end_of_parameters(function)
        return [Edit(*position, *position, f" -> {self._finished(text)}")]

    def _end_of_parameters(self, function: Definition) -> Position:
        """Return the position just past the parenthesis that closes a function's parameters."""
        inner = [end(node) for node in ast.walk(function.args) if hasattr(node, "lineno")]
        first, offset = max(inner, default=start(function))
        for line in range(first, function.body[0].lineno + 1):
            begin = offset if line == first else 0
            code = self._source.lines[line - 1].encode()[begin:].partition(b"#")[0]
            if (match := re.search(rb"\)(?=\s*:)", code)) is not None:
                return line, begin + match.end()
        raise CannotWrite("the end of its parameters was not found")

    def _finished(self, annotation: str) -> str:
        """Return an annotation as it is to stand in the file: in quotes, if it uses names that a run lacks."""
        is_unreadable = self._style.for_type_checking or re.search(r"\||\b(Optional|Union)\[", annotation)
        if self._style.is_scripted and is_unreadable:
            raise CannotWrite("TorchScript, which the project uses, could not read them")
        if not self._style.for_type_checking or self._is_lazy:
            return annotation
        quote = next((quote for quote in "\"'" if quote not in annotation), None)
        if quote is None or "#" in annotation or "\\" in annotation:
            raise CannotWrite("an annotation of it cannot be put in quotes")
        return quote + re.sub(r"\s*\n\s*", " ", annotation) + quote

    def _name(self, module: str, name: str) -> str:
        """Return how the file is to spell a name of a module, and note the import that this needs."""
        if (module, name) in self._imported:
            return self._imported[module, name]
        may_collide = module == "devtypes" and (self._has_star_import or name in self._style.exported)
        if name not in self._taken and not may_collide:
            self._needed[module].add(name)
            return name
        if (module, "") not in self._imported:
            if module in self._taken:
                raise CannotWrite(f'the file has its own "{name}" and "{module}"')
            self._needed[module].add("")
        return f"{self._imported.get((module, ''), module)}.{name}"

    def _imports(self) -> list[Edit]:
        importer = Importer(self._tree, self._source.lines, self._style.is_own_package)
        if not self._style.for_type_checking or "devtypes" not in self._needed:
            return importer.edits(self._needed, {}, "")
        deferred = {"devtypes": self._needed.pop("devtypes")}
        has_block = any(
            isinstance(node, ast.If) and last_name(node.test) == "TYPE_CHECKING" for node in self._tree.body
        )
        guard = "TYPE_CHECKING" if has_block else self._name("typing", "TYPE_CHECKING")
        return importer.edits(self._needed, deferred, guard)

    def _text(self, first: Position, last: Position) -> str:
        begin, finish = self._source.span(*first, *last)
        return Source(self._source.saved[begin:finish], "").text


def _is_unknown_star(node: ast.AST) -> bool:
    """Return whether a node imports all the names of a module that may have one like ours."""
    return isinstance(node, ast.ImportFrom) and node.names[0].name == "*" and node.module not in ("typing", "devtypes")


def _wrappers(nodes: Sequence[ast.AST]) -> dict[str, list[ast.expr]]:
    """Return, for each name, the functions that it is passed to. They may do with it what a decorator would."""
    found = defaultdict(list)
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        for argument in (*call.args, *(keyword.value for keyword in call.keywords)):
            if isinstance(argument, ast.Name):
                found[argument.id].append(call.func)
    return found


def _has_types(function: Definition) -> bool:
    parameters = (node for node in ast.walk(function.args) if isinstance(node, ast.arg))
    return function.returns is not None or any(parameter.annotation for parameter in parameters)


def _imported_names(tree: ast.Module, with_guarded: bool) -> dict[tuple[str, str], str]:
    """Return the file's name for each module and member that its leading imports bind. A module's member is ""."""
    found: dict[tuple[str, str], str] = {}
    for statement in tree.body:
        if isinstance(statement, (Definition, ast.ClassDef)):
            break
        is_guard = with_guarded and isinstance(statement, ast.If) and last_name(statement.test) == "TYPE_CHECKING"
        for node in statement.body if isinstance(statement, ast.If) and is_guard else [statement]:
            if isinstance(node, ast.ImportFrom) and not node.level:
                found |= {(node.module or "", alias.name): alias.asname or alias.name for alias in node.names}
            elif isinstance(node, ast.Import):
                found |= {(alias.name, ""): alias.asname or alias.name for alias in node.names}
    return found


class _WithoutAnnotations(ast.NodeTransformer):
    """Takes out of a tree all that writing tags may change: annotations, declarations, and their imports."""

    def generic_visit(self, node: ast.AST) -> ast.AST:
        for field in ("annotation", "returns") if isinstance(node, (ast.arg, ast.AnnAssign, Definition)) else ():
            if hasattr(node, field):
                setattr(node, field, None)
        return super().generic_visit(node)

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        node.body = [part for part in node.body if not isinstance(part, ast.AnnAssign) or part.value is not None]
        return self.generic_visit(node)

    def visit_Import(self, node: ast.Import) -> ast.Import | None:
        return None if [alias.name for alias in node.names] in (["typing"], ["devtypes"]) else node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.ImportFrom | None:
        return None if node.module in ("typing", "devtypes") else node

    def visit_If(self, node: ast.If) -> ast.If | None:
        self.generic_visit(node)
        return node if node.body or node.orelse else None


def _differs_only_in_annotations(old: str, new: str) -> bool:
    try:
        trees = [ast.parse(text) for text in (old, new)]
        compile(trees[1], "", "exec", dont_inherit=True)
    except SyntaxError:
        return False
    docstrings = [ast.get_docstring(tree) for tree in trees]
    before, after = (ast.dump(_WithoutAnnotations().visit(tree)) for tree in trees)
    return before == after and docstrings[0] == docstrings[1]
