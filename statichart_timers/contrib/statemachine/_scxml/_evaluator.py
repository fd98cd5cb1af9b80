"""Compiles a chart's expressions and scripts, which are Python."""

import ast
import re
from collections.abc import Callable
from typing import Any

from statemachine.io.evaluators import cond_variable_hook, evaluator_for
from statemachine.spec_parser import parse_expr

Content = Callable[..., Any]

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
    """The library's evaluator, with `as_python`. A `<script>` can stand for content of ours."""

    def __init__(self, trusted: bool) -> None:
        self.trusted = trusted
        self._library = evaluator_for(trusted)
        self._own_scripts: dict[str, Content] = {}

    def script_for(self, content: Content) -> str:
        """Return the text of a `<script>` that runs `content`."""
        script = f"# statichart_timers {len(self._own_scripts)}"
        self._own_scripts[script] = content
        return script

    def compile_script(self, content: str) -> Content:
        return self._own_scripts.get(content) or self._library.compile_script(content)

    def compile_value(self, expr: str) -> Content:
        return self._library.compile_value(as_python(expr))

    def compile_bool(self, expr: str) -> Content:
        if self.trusted:
            return self.compile_value(expr)
        return parse_expr(as_python(expr), cond_variable_hook)

    def eval_literal(self, content: str) -> Any:
        """The value of a `<content>`: JSON or Python if it reads as one, and otherwise text."""
        try:
            return ast.literal_eval(as_python(content))
        except (ValueError, SyntaxError):
            return self._library.eval_literal(content)

    def ensure_external_src_allowed(self, descriptor: str) -> None:
        self._library.ensure_external_src_allowed(descriptor)
