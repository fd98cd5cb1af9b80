"""Checks a chart's expressions and scripts when it loads.

What is written in another language than the chart says is refused, and so is what needs trust. What
cannot be parsed at all is an `error.execution` at run time, as the standard says, and the system
check names it.
"""

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import Literal, NamedTuple

from .._errors import ChartError
from .._interpreter.chart import Chart
from .._interpreter.datamodel import IN_PREDICATE
from .._interpreter.ecmascript import syntax_error
from .._interpreter.python import as_python, safe_expression
from .document import Element, at_line_of

MOST_CHARACTERS = 100_000
MOST_LEVELS = 300

_ECMASCRIPT_NAMES = {
    *("Array", "Boolean", "Date", "JSON", "Math", "Number", "Object", "RegExp", "String"),
    *("Infinity", "NaN", "console", "isFinite", "isNaN", "parseFloat", "parseInt"),
    *("this", "typeof", "undefined", "true", "false", "null"),
}
_PYTHON_WORD = re.compile(
    r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|//.*|"""  # text and comments hold no words
    r"(?<![\w$.])(True|False|None|_row|_event\.data\.get(?=\()"
    r"|(?:len|str|int|float|bool|list|dict|set|sum|min|max|abs|any|all|round|range|sorted"
    r"|hasattr|getattr|isinstance|print)(?=\())(?![\w$])"
    r"|\.(append|extend|items|startswith|endswith|lower|upper|strip|format)\("
)
_SAY_PYTHON = 'The chart says datamodel="ecmascript". Say datamodel="python", or rewrite it.'
_SAY_ECMASCRIPT = 'Expressions are Python, unless the chart says datamodel="ecmascript".'


class Code(NamedTuple):
    element: Element
    #: The attribute's name, or `<script>`.
    name: str
    text: str
    kind: Literal["value", "location", "script"]

    def __str__(self) -> str:
        return "the <script>" if self.kind == "script" else f"the {self.name} {self.text[:200]!r}"


class Checker:
    """`declared` are the names of the chart's variables."""

    def __init__(self, chart: Chart, codes: Collection[Code], declared: set[str]) -> None:
        self._chart, self._codes, self._declared = chart, codes, declared
        self._handles_errors = chart.takes_event("error.execution")
        self.errors: list[str] = []
        self.warnings: list[str] = []

    def check(self) -> None:
        languages = {"python": self._python, "ecmascript": self._ecmascript}
        check = languages.get(self._chart.datamodel or "", self._null)
        problems: dict[tuple[str, str], str | None] = {}
        for code in self._codes:
            with at_line_of(code.element):
                if len(code.text) > MOST_CHARACTERS and code.kind != "script":
                    raise ChartError(f"{code} is longer than {MOST_CHARACTERS:,} characters.")
                if (key := (code.name, code.text)) not in problems:
                    problems[key] = check(code)
                if problem := problems[key]:
                    self._report(code, problem)

    def _report(self, code: Code, problem: str) -> None:
        message = f"{code} is an error.execution whenever it runs: {problem}."
        if code.name == "delayexpr":  # or else its timer would never be armed
            raise ChartError(
                f'<send> has the unreadable delayexpr {code.text!r}. Write delay="5m", or an '
                "expression that gives such a text."
            )
        found = self.warnings if self._handles_errors else self.errors
        found.append(f"line {code.element.sourceline}: {message}")

    def _null(self, code: Code) -> str | None:
        if code.element.tag == "log" or (code.name == "cond" and IN_PREDICATE.fullmatch(code.text)):
            return None
        raise ChartError(f'{code} needs a datamodel. With datamodel="null" there is only In().')

    def _ecmascript(self, code: Code) -> str | None:
        problem = syntax_error(code.text, is_script=code.kind == "script")
        if (tree := _parse(code)) is None:
            return problem
        words = filter(None, map("".join, _PYTHON_WORD.findall(code.text)))
        if problem or any(not self._is_defined(word) for word in words):
            raise ChartError(f"{code} is Python. {_SAY_PYTHON}")
        if code.kind == "value" and any(map(_means_something_else, ast.walk(tree))):
            self.errors.append(
                f"line {code.element.sourceline}: {code} reads as Python, and ECMAScript gives "
                f"another result. {_SAY_PYTHON}"
            )
        return None

    def _is_defined(self, word: str) -> bool:
        """Whether the chart's own ECMAScript may have made a thing of this name."""
        made = rf"(?:function|class|var|let|const)\s+{word}\b"
        made += rf"|(?<![\w$]){word}\s*(?::|=(?!=)|\([^()]*\)\s*\{{)"
        return word in self._declared or any(re.search(made, each.text) for each in self._codes)

    def _python(self, code: Code) -> str | None:
        is_trusted, tree = self._chart.is_trusted, _parse(code)
        if code.kind == "script" and not is_trusted:
            raise ChartError(
                "a <script> executes arbitrary code in Python. Set chart_trusted = True, or say "
                'datamodel="ecmascript".'
            )
        if tree is None:
            is_script = code.kind == "script"
            if code.kind == "location" or syntax_error(code.text, is_script=is_script):
                return "Python cannot read it"
            if self._handles_errors:
                return f"Python cannot read it. {_SAY_ECMASCRIPT.removesuffix('.')}"
            raise ChartError(f"{code} is ECMAScript. {_SAY_ECMASCRIPT}")
        used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        if names := (used & _ECMASCRIPT_NAMES) - self._python_names - set(_bound_in([tree])):
            raise ChartError(f"{code} uses {min(names)!r}, which is ECMAScript. {_SAY_ECMASCRIPT}")
        if not is_trusted and code.kind == "value" and (problem := _unsafe(code.text, tree)):
            raise ChartError(
                f"{code} is not usable: {problem}. With chart_trusted = True an expression may be "
                "any Python, and without it only a safe subset."
            )
        return None

    @cached_property
    def _python_names(self) -> set[str]:
        scripts = filter(None, (_parse(code) for code in self._codes if code.kind == "script"))
        return self._declared | set(_bound_in(scripts))


def _parse(code: Code) -> ast.AST | None:
    try:
        if code.kind == "script":
            return ast.parse(code.text)
        return ast.parse(as_python(code.text), mode="eval")
    except (SyntaxError, ValueError):
        return None
    except (RecursionError, MemoryError):
        raise ChartError(f"{code} is more than {MOST_LEVELS} levels deep.") from None


def _bound_in(trees: Iterable[ast.AST]) -> Iterator[str]:
    for node in (each for tree in trees for each in ast.walk(tree)):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                yield name
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                yield name
            case ast.alias():
                yield node.asname or node.name


def _means_something_else(node: ast.AST) -> bool:
    """Forms that both languages can run, and that only someone who writes Python would write."""
    match node:
        case ast.BinOp(op=ast.Add(), left=ast.Name(), right=ast.List()):
            return True
        case ast.BinOp(op=ast.FloorDiv(), right=ast.Constant()):
            return True
        case ast.Subscript(slice=ast.UnaryOp(op=ast.USub())):
            return True
        case ast.Compare(ops=ops, comparators=[*_, last]):
            is_range = len(ops) > 1 and all(isinstance(op, ast.Lt | ast.LtE) for op in ops)
            return is_range or isinstance(last, ast.List | ast.Tuple | ast.Dict)
    return False


def _unsafe(text: str, tree: ast.AST) -> str | None:
    levels = [(tree, 0)]
    for node, level in levels:
        if level > MOST_LEVELS:
            return f"it has more than {MOST_LEVELS} levels of brackets or terms in a row"
        # The library drops any other argument, and `In()` of nothing is always true.
        if isinstance(node, ast.Call) and not all(isinstance(a, ast.Constant) for a in node.args):
            return "the only call in the safe subset is In(), with quoted ids"
        terms = list(ast.iter_child_nodes(node))
        depth = len(terms) if isinstance(node, ast.BoolOp | ast.Compare) else 1
        levels += [(term, level + depth) for term in terms]
    try:
        safe_expression(text)
    except KeyError:
        return "`in` and `is` are outside the safe subset"
    except ValueError as error:
        return f"it is outside the safe subset ({error})"
    return None
