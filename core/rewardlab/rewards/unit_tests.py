"""The reward `code`: 1 if a reply's Python passes all of its row's tests."""

import ast
import contextlib
import json
import re
import secrets
import textwrap
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rewardlab.files import MEGABYTE
from rewardlab.rewards.answers import said
from rewardlab.rewards.equality import data_in
from rewardlab.rewards.reward import Reward, RewardInput, Score
from rewardlab.rewards.sandbox import require_sandbox, run_sandboxed
from rewardlab.tables.delimited import folded
from rewardlab.tables.rows import Row

_TESTS = ("tests", "test_list", "test", "test_cases", "unit_tests")
_SETUP = ("test_setup_code", "test_imports")
_SOLUTIONS = ("canonical_solution", "solution", "code", "reference_solution")
_NAMES = (*_TESTS, *_SETUP, *_SOLUTIONS, "entry_point")
_FENCED = re.compile(r"(?ms)^[ \t]*```[ \t]*(\w*)[^\n]*\n(.*?)(?:^[ \t]*```|```[ \t]*$|\Z)")
_DEFINES = re.compile(r"(?m)^(?:def|class|import|from|async def) ")
_PROGRAM = Path(__file__).with_name("in_sandbox.py").read_text(encoding="utf-8")


def _cell(row: Row, names: Sequence[str]) -> Any:
    cells = {folded(name): value for name, value in row.items()}
    return next((cells[name] for name in names if cells.get(name)), None)


def _parses(code: str) -> bool:
    with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        with warnings.catch_warnings(action="ignore"):
            ast.parse(code)
        return True
    return False


def code_in(reply: str, prompt: str) -> str:
    """Give the fenced blocks that define something, and not those that show how to use it. With no fence, the reply.

    Where the prompt is itself code, as in HumanEval, the reply goes on from it.
    """
    text = said(reply)
    fenced = [code for kind, code in _FENCED.findall(text) if kind.lower() in ("", "python", "python3", "py")]
    blocks = [code for code in map(textwrap.dedent, fenced) if _DEFINES.search(code) and _parses(code)]
    code = "\n".join(blocks) or (fenced or [text])[-1]
    if _DEFINES.search(prompt) and _parses(continued := f"{prompt}\n{code}"):
        return continued
    return code if _parses(code) else textwrap.dedent(code).strip()


def tests_in(row: Row) -> tuple[str, list[list[str]]]:
    """Give a row's tests as code, or else as pairs of an input and the output that it should bring."""
    tests = _cell(row, _TESTS)
    tests = (data_in(tests.strip()) or tests) if isinstance(tests, str) else tests
    if isinstance(tests, dict) and {"inputs", "outputs"} <= tests.keys():
        tests = [{"input": i, "output": o} for i, o in zip(tests["inputs"], tests["outputs"], strict=False)]
    lines = tests if isinstance(tests, list) else [tests]
    if all(isinstance(each, dict) and {"input", "output"} <= each.keys() for each in lines):
        return "", [[str(each["input"]), str(each["output"])] for each in lines]
    if not all(isinstance(each, str) for each in lines):
        return "", []
    setup = _cell(row, _SETUP) or []
    return "\n".join(map(textwrap.dedent, [*(setup if isinstance(setup, list) else [setup]), *lines])), []


@dataclass
class UnitTests(Reward):
    name: str = "code"
    seconds: float = 10
    megabytes: int = 1000
    tells_right = is_costly = True
    rows_to_try = 12

    def __post_init__(self) -> None:
        require_sandbox()

    @property
    def columns(self) -> frozenset[str]:
        return frozenset(spelt for name in _NAMES for spelt in (name, name.capitalize(), name.upper()))

    def scores(self, group: Sequence[RewardInput]) -> list[Score]:
        with ThreadPoolExecutor(len(group)) as threads:
            return [float(passes) for passes in threads.map(self._passes, group)]

    def _passes(self, task: RewardInput) -> bool:
        tests, cases = tests_in(task.row)
        receipt = secrets.token_hex(16)
        job = {"code": code_in(task.readings[-1], task.request), "tests": tests, "cases": cases, "receipt": receipt}
        job["entry_point"] = _cell(task.row, ["entry_point"])
        printed = run_sandboxed(_PROGRAM, json.dumps(job).encode(), self.seconds, self.megabytes * MEGABYTE)
        return printed is not None and printed.endswith(receipt.encode())

    def own_reply(self, task: RewardInput) -> str | None:
        """Give the row's solution. An answer that is no code, such as a function's name or its result, is none."""
        solution = _cell(task.row, _SOLUTIONS) or task.answer
        if isinstance(solution, str) and re.search(r"\b(def|class|return|print|lambda)\b", solution):
            return solution
        return None

    def fault(self, task: RewardInput) -> str | None:
        tests, cases = tests_in(task.row)
        if not (tests.strip() or cases):
            return "it needs tests in the column tests: Python that asserts, or a list of inputs with their outputs"
        if not _parses(tests):
            return "its tests are not valid Python"
        return None
