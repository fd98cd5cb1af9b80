"""Finds, when a chart loads, the expressions that would not run here.

Most editors write `datamodel="ecmascript"`. Much ECMAScript is not Python at all, and some of it,
such as `Math.pow(i, 3)`, is valid Python that can only fail. At run time either would be an
`error.execution`, which most charts ignore.
"""

import ast
from collections.abc import Iterator
from contextlib import suppress
from keyword import iskeyword

from statemachine.io.evaluators import variable_hook
from statemachine.spec_parser import parse_expr

from .._errors import ChartError
from ._document import Element, elements
from ._evaluator import Evaluator, as_python

_GLOBALS = {
    *("Array", "Boolean", "Date", "JSON", "Math", "Number", "Object", "RegExp", "String"),
    *("Infinity", "NaN", "console", "isFinite", "isNaN", "parseFloat", "parseInt"),
    *("this", "typeof", "undefined", "true", "false", "null"),
}
_MEMBERS = {
    *("length", "concat", "filter", "forEach", "includes", "indexOf", "map", "push", "shift"),
    *("slice", "splice", "unshift", "charAt", "endsWith", "startsWith", "substr", "substring"),
    *("toLowerCase", "toUpperCase", "trim", "toFixed", "toString", "hasOwnProperty"),
}
_ADVICE = (
    "Expressions are Python here, whatever the chart's `datamodel` says. With chart_trusted = True "
    "they may be any Python, and without it only a safe subset."
)


class ExpressionChecker:
    def __init__(self, root: Element, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._language = root.get("datamodel", "").strip().lower()
        self._declared: set[str] = set()
        self._dicts: set[str] = set()
        #: Its fields may have any name, such as `length`.
        self._event_data = {"_event.data"}
        for element in elements(root):
            self._note_names(element)

    def check(self, element: Element) -> None:
        for name, text in element.attrib.items():
            if (name in ("cond", "array") or name.endswith("expr")) and text.strip():
                self._check_expression(name, text)
        if element.tag == "script":
            self._evaluator.compile_script(element.text)  # refuses it in an untrusted chart
            if self._language != "python" and (problem := self._problem(element.text, "exec")):
                raise ChartError(f"the <script> is not usable: {problem}. {_ADVICE}")

    def _check_expression(self, name: str, text: str) -> None:
        code = as_python(text)
        if name == "delayexpr" and _parse(code) is None:
            raise ChartError(
                f'<send> has the unreadable delayexpr {text!r}. Write delay="5m", or an '
                f"expression that gives such a text. {_ADVICE}"
            )
        # The standard lets a chart cause an `error.execution` on purpose, as its tests do. Those
        # that say "ecmascript" use `return`, which is an error in both languages.
        if self._evaluator.trusted and (self._language == "python" or iskeyword(code)):
            return
        problem = self._problem(code, "eval")
        if not problem and not self._evaluator.trusted:
            problem = _outside_the_safe_subset(code)
        if problem:
            raise ChartError(f"the {name} {text!r} is not usable: {problem}. {_ADVICE}")

    def _problem(self, code: str, mode: str) -> str | None:
        try:
            tree = ast.parse(code.strip(), mode=mode)
        except SyntaxError as error:
            return f"Python cannot read it ({error.msg})"
        known = self._declared | set(_names_bound_in(tree))
        for node in ast.walk(tree):
            if self._is_ecmascript(node, known):
                return f"`{ast.unparse(node)}` is ECMAScript"
        return None

    def _is_ecmascript(self, node: ast.AST, known: set[str]) -> bool:
        if isinstance(node, ast.Name):
            return node.id in _GLOBALS - known
        if self._language != "ecmascript":  # what follows can be right in a chart made for Python
            return False
        match node:
            case ast.Attribute(value=value, attr=attr):
                owner = ast.unparse(value)
                if owner in self._event_data or owner.startswith("_row"):
                    return False
                return attr in _MEMBERS or (owner in self._dicts and not hasattr(dict, attr))
            case ast.Dict(keys=keys):  # {total: 1}
                names = [key.id for key in keys if isinstance(key, ast.Name)]
                return any(name not in known and not name.startswith("_") for name in names)
            case ast.UnaryOp(op=ast.UAdd() | ast.USub() as sign, operand=ast.UnaryOp(op=second)):
                return type(sign) is type(second)  # ++i
        return False

    def _note_names(self, element: Element) -> None:
        expression = element.get("expr", element.text or "").strip()
        if element.tag == "data":
            self._declared.add(element.get("id"))
            if isinstance(_parse(as_python(expression)), ast.Dict):
                self._dicts.add(element.get("id"))
        elif element.tag == "assign" and expression == "_event.data":
            self._event_data.add(element.get("location"))
        elif element.tag == "script":
            with suppress(SyntaxError):  # `check` reports it
                self._declared.update(_names_bound_in(ast.parse(expression)))
        self._declared.update(filter(None, map(element.get, ("item", "index", "idlocation"))))


def _parse(code: str) -> ast.expr | None:
    try:
        return ast.parse(code, mode="eval").body
    except SyntaxError:
        return None


def _names_bound_in(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                yield name
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                yield name
            case ast.alias():
                yield node.asname or node.name


def _outside_the_safe_subset(code: str) -> str | None:
    try:
        parse_expr(code, variable_hook)
    except KeyError:
        return "`in` and `is` are outside the safe subset"
    except ValueError as error:
        return f"it is outside the safe subset ({error})"
    for node in ast.walk(ast.parse(code, mode="eval")):
        # The library drops any other argument, and `In()` of nothing is always true.
        if isinstance(node, ast.Call) and not all(isinstance(a, ast.Constant) for a in node.args):
            return "in the safe subset, In() takes only quoted ids"
    return None
