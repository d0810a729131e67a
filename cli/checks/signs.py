"""What a handler's source shows about its writes. A handler whose source cannot be read may write anything."""

import ast
import inspect
import textwrap
from collections.abc import Iterator

from oarlock._declaring.handlers import Handler


def may_return_result(handler: Handler) -> bool:
    function = _definition(handler)
    return function is None or any(_is_result(value) for value in _returned(function))


def may_patch(handler: Handler) -> bool:
    """Whether it names `patch`, as an argument or as a key of its keyword arguments."""
    function = _definition(handler)
    return function is None or any(
        (isinstance(node, ast.arg) and node.arg == "patch")
        or (isinstance(node, ast.Constant) and node.value == "patch")
        for node in ast.walk(function)
    )


def _definition(handler: Handler) -> ast.AST | None:
    try:
        node = ast.parse(textwrap.dedent(inspect.getsource(handler.fn))).body[0]
    except (OSError, TypeError, SyntaxError):
        return None
    return node if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) else None


def _returned(node: ast.AST) -> Iterator[ast.expr]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Return) and child.value:
            yield child.value
        elif not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _returned(child)


def _is_result(value: ast.expr) -> bool:
    if isinstance(value, ast.IfExp):
        return _is_result(value.body) or _is_result(value.orelse)
    if isinstance(value, ast.Call):
        return ast.unparse(value.func).rpartition(".")[2] != "Requeue"
    return not (isinstance(value, ast.Constant) and value.value is None)
