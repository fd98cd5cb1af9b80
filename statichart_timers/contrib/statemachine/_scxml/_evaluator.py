"""Compiles a chart's expressions and scripts, which are Python."""

import ast
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from statemachine.io.evaluators import evaluator_for, variable_hook
from statemachine.spec_parser import parse_expr

from .._errors import ContentError

Content = Callable[..., Any]

_SYSTEM_VARIABLES = ("_event", "_ioprocessors", "_name", "_sessionid", "_row")
_STRING = re.compile(r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")""")
_SPELLINGS = {"true": "True", "false": "False", "null": "None", "===": "==", "!==": "!="}
_SPELLINGS |= {"&&": " and ", "||": " or "}
_SPELLINGS |= {"&lt;": "<", "&gt;": ">", "&amp;&amp;": " and "}  # escaped twice, or in CDATA
_SPELLING = re.compile(r"(?<![\w.])(?:true|false|null)\b|[=!]==|&&|\|\||&[lg]t;|&amp;&amp;")


def as_python(expression: str) -> str:
    """Rewrite the ECMAScript spellings that mean the same in Python.

    The library does so only in a `cond`, and there also inside quotes.
    """
    parts = _STRING.split(expression.strip())
    parts[::2] = [_SPELLING.sub(lambda match: _SPELLINGS[match[0]], code) for code in parts[::2]]
    return "".join(parts)


class Evaluator:
    """The library's evaluator, with `as_python`. A script can stand for content of ours."""

    def __init__(self, trusted: bool) -> None:
        self.trusted = trusted
        self._library = evaluator_for(trusted)
        self._own: dict[str, Content] = {}

    def script_for(self, content: Content) -> str:
        """Return the text of a `<script>` that runs `content`."""
        script = f"# statichart_timers {len(self._own)}"
        self._own[script] = content
        return script

    def expression_for(self, content: Content) -> str:
        """Return an expression whose value `content` gives."""
        return self.script_for(content)

    def compile_script(self, content: str) -> Content:
        if content in self._own:
            return self._own[content]
        self._library.compile_script(content)  # refuses it in an untrusted chart
        return partial(_run_script, content.strip())

    def compile_value(self, expr: str) -> Content:
        if expr in self._own:
            return self._own[expr]
        code = as_python(expr)
        if self.trusted:
            return lambda *_, **kwargs: eval(code, {**kwargs, **_namespace(kwargs)})
        self._library.compile_value(code)  # refuses what is outside the safe subset
        return parse_expr(code, _safe_variable)

    compile_bool = compile_value

    def eval_literal(self, content: str) -> Any:
        """The value of a `<content>`: JSON or Python if it reads as one, and otherwise text."""
        try:
            return ast.literal_eval(as_python(content))
        except (ValueError, SyntaxError):
            return self._library.eval_literal(content)

    def ensure_external_src_allowed(self, descriptor: str) -> None:
        self._library.ensure_external_src_allowed(descriptor)


def _safe_variable(name: str) -> Content:
    """In the library, an event's argument hides a variable. Here it is the other way round."""
    argument_or_system_variable = variable_hook(name)

    def read(*args: Any, **kwargs: Any) -> Any:
        variables = vars(kwargs["machine"].model)
        if name in variables and not name.startswith("_"):
            return variables[name]
        return argument_or_system_variable(*args, **kwargs)

    read.__name__ = name
    return read


def _namespace(kwargs: dict[str, Any]) -> dict[str, Any]:
    """The globals of a trusted chart. As locals, they would be hidden from a comprehension."""
    machine = kwargs["machine"]
    variables = {k: v for k, v in vars(machine.model).items() if k != machine.state_field}
    return variables | _read_only(kwargs)


def _read_only(kwargs: dict[str, Any]) -> dict[str, Any]:
    machine = kwargs["machine"]
    names = {name: kwargs[name] for name in _SYSTEM_VARIABLES if name in kwargs}
    return {**names, "In": lambda id: any(id == state.id for state in machine.configuration)}


def _run_script(script: str, /, *_: Any, **kwargs: Any) -> None:
    namespace = _namespace(kwargs)
    exec(script, namespace)
    for name in _SYSTEM_VARIABLES:
        if namespace.pop(name, None) is not kwargs.get(name):
            raise ContentError(f"The <script> assigns to {name!r}, which is read-only.")
    del namespace["In"], namespace["__builtins__"]
    vars(kwargs["machine"].model).update(namespace)
