"""Finds lines of the source that do several things at once, which ruff has no rule for.  python .ci/plain.py"""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCES = "client", "sidecar"


def objections(tree: ast.AST) -> Iterator[tuple[int, str]]:
    conditions = [condition for node in ast.walk(tree) for condition in _conditions_of(node)]
    in_a_condition = {node for condition in conditions for node in ast.walk(condition)}
    for node in ast.walk(tree):
        match node:
            case ast.Assign(targets=[ast.Tuple()], value=ast.Tuple()):
                yield node.lineno, "assign one thing a line"
            case ast.NamedExpr() if node not in in_a_condition:
                yield node.lineno, "use := only in a condition"
            case ast.IfExp(body=ast.IfExp()) | ast.IfExp(orelse=ast.IfExp()):
                yield node.lineno, "do not nest conditional expressions"
            case ast.For(iter=ast.IfExp()) | ast.comprehension(iter=ast.IfExp()):
                yield node.iter.lineno, "choose the items before the loop"
            case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult()) if any(map(_is_boolean, (node.left, node.right))):
                yield node.lineno, "do not reckon with a boolean"


def _conditions_of(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.If | ast.While):
        return [node.test]
    return node.ifs if isinstance(node, ast.comprehension) else []


def _is_boolean(node: ast.AST) -> bool:
    if isinstance(node, ast.BoolOp):
        return isinstance(node.op, ast.And)
    return isinstance(node, ast.Compare) or (isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not))


def main() -> int:
    found = 0
    for source in SOURCES:
        for path in sorted(Path(source).rglob("*.py")):
            for line, objection in sorted(objections(ast.parse(path.read_bytes()))):
                print(f"{path}:{line}: {objection}")
                found += 1
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
