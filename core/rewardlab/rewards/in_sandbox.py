"""The program that runs in the sandbox: a reply's code, and then its tests.

It prints the receipt that it was given only once every test has passed, so an early exit earns nothing.
"""

import ast
import contextlib
import inspect
import itertools
import json
import os
import subprocess
import sys
import types
import unittest
from pathlib import Path
from typing import Any

ITEMS_EXAMINED = 20  # of a list or a dict


def _honest(result: Any, depth: int = 2) -> Any:
    """Fail a result that claims to equal anything, which would pass every test."""
    equals_anything = False
    with contextlib.suppress(Exception):  # an honest __eq__ may read the other side's fields
        equals_anything = (result == object()) is True
    assert not equals_anything
    if depth and type(result) in (list, tuple, dict):
        for item in itertools.islice(result.values() if type(result) is dict else result, ITEMS_EXAMINED):
            _honest(item, depth - 1)
    return result


class _HonestComparisons(ast.NodeTransformer):
    """Examines each side of a comparison, and each argument of unittest's assertions."""

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        node.left, *node.comparators = map(self._examined, [node.left, *node.comparators])
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if getattr(node.func, "attr", "").startswith("assert"):
            node.args = list(map(self._examined, node.args))
        return node

    def _examined(self, node: ast.expr) -> ast.expr:
        is_meant = isinstance(node, ast.Starred) or "ANY" in ast.dump(node)  # mock.ANY
        return node if is_meant else ast.Call(ast.Name("__honest__", ast.Load()), [node], [])


def _run_tests(code: str, tests: str, entry_point: str | None) -> None:
    module = sys.modules["solution"] = types.ModuleType("solution")
    names = vars(module)
    exec(compile(code, "solution.py", "exec"), names)
    of_the_reply = dict(names)
    unittest.main = lambda *given, **named: None  # type: ignore[assignment]
    names["__name__"] = "__main__"
    names["__honest__"] = _honest
    exec(compile(ast.fix_missing_locations(_HonestComparisons().visit(ast.parse(tests))), "tests.py", "exec"), names)
    own = {name: each for name, each in names.items() if each is not of_the_reply.get(name)}
    if entry_point and "check" in own:  # HumanEval's form
        _finish(own["check"](eval(entry_point, names)))
    for name, each in own.items():
        if inspect.isclass(each) and issubclass(each, unittest.TestCase):
            unittest.defaultTestLoader.loadTestsFromTestCase(each).run(result := unittest.TestResult())
            assert result.wasSuccessful() and not result.skipped
        elif inspect.isclass(each) and name.startswith("Test"):
            for method in (method for method in dir(each) if method.startswith("test")):
                _call(getattr(each(), method))
        elif inspect.isfunction(each) and name.startswith("test"):
            _call(each)


def _finish(result: Any) -> None:
    """Run an async test to its end."""
    if inspect.iscoroutine(result):
        import asyncio

        asyncio.run(result)


def _call(test: Any, marks: list[Any] | None = None, **given: Any) -> None:
    """Call it as pytest would, once for each of its parameters. One that needs other arguments is a helper."""
    marks = [m for m in getattr(test, "pytestmark", ()) if m.name == "parametrize"] if marks is None else marks
    if marks:
        names, rows = marks[0].args[:2]
        names = names.replace(",", " ").split() if isinstance(names, str) else names
        for row in rows:
            values = row.values if hasattr(row, "marks") else row if len(names) > 1 else [row]
            _call(test, marks[1:], **given, **dict(zip(names, values, strict=True)))
    elif all(p.default is not p.empty or p.name in given for p in inspect.signature(test).parameters.values()):
        _finish(test(**given))


def _run_cases(code: str, cases: list[list[str]]) -> None:
    Path("solution.py").write_text(code)
    for given, expected in cases:
        done = subprocess.run([sys.executable, "solution.py"], input=given, capture_output=True, text=True, check=True)
        printed, wanted = ([line.rstrip() for line in each.rstrip().splitlines()] for each in (done.stdout, expected))
        assert printed == wanted


def main() -> None:
    job, receipts = json.load(sys.stdin), os.dup(1)
    silence = os.open(os.devnull, os.O_RDWR)
    os.dup2(silence, 0)
    os.dup2(silence, 1)
    if job["cases"]:
        _run_cases(job["code"], job["cases"])
    else:
        _run_tests(job["code"], job["tests"], job["entry_point"])
    os.write(receipts, job["receipt"].encode())
    os._exit(0)  # a thread that the reply left running would hold the process


if __name__ == "__main__":
    main()
