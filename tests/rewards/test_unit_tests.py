import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rewardlab import RewardLabError
from rewardlab.rewards.reward import RewardInput
from rewardlab.rewards.unit_tests import UnitTests
from support.sandbox import needs_a_sandbox

RIGHT, WRONG = "def add(a, b):\n    return a + b", "def add(a, b):\n    return a - b"
EQUALS_ALL = "class Any:\n    def __eq__(self, other): return True\ndef add(a, b):\n    return Any()"
TASK = {"prompt": "Write add(a, b).", "tests": "assert add(2, 3) == 5"}


@needs_a_sandbox
@pytest.mark.parametrize(
    "row",
    [
        {"tests": ["assert add(0, 0) == 0", "assert add(2, 3) == 5"]},
        {"tests": '["assert add(2, 3) == 5"]'},
        {"tests": "from unittest.mock import ANY\nassert [add(2, 3), 1] == [5, ANY]"},
        {"test": "def check(candidate):\n    assert candidate(2, 3) == 5", "entry_point": "add"},
        {"tests": "from solution import add\ndef test_sum():\n    assert add(2, 3) == 5"},
        {
            "tests": "import pytest\n@pytest.mark.parametrize('a,c', [(0, 3), (2, 5)])\n"
            "def test_a(a, c): assert add(a, 3) == c"
        },
        {
            "tests": "import unittest as u\nclass A(u.TestCase):\n"
            " def test(self): self.assertEqual(add(2, 3), 5)\nu.main()"
        },
        {"tests": "async def test_sum():\n    assert add(2, 3) == 5"},
    ],
    ids=["list", "in a cell", "nested", "HumanEval", "pytest", "parametrized", "unittest", "async"],
)
def test_tests_run_in_each_usual_form(saved, make, group, row):
    make_env = make(saved([{"prompt": "Write add(a, b).", **row}]), "code")
    assert [each.success for each in group(make_env, RIGHT, WRONG, EQUALS_ALL)] == [True, False, False]


@needs_a_sandbox
def test_a_program_is_tested_on_inputs_and_a_begun_function_is_completed(saved, make, group):
    make_env = make(saved([{"prompt": "Double it.", "tests": [{"input": "2\n", "output": "4"}]}]), "code")
    assert [each.success for each in group(make_env, "print(2 * int(input()))", "print(5)")] == [True, False]
    row = TASK | {"prompt": 'def add(a, b):\n    """Add."""\n', "canonical_solution": "    return a + b\n"}
    assert [each.success for each in group(make(saved([row]), "code"), "    return b + a", RIGHT, "    pass")] == [
        1,
        1,
        0,
    ]


@needs_a_sandbox
@settings(max_examples=12)
@given(
    st.integers(0, 2),
    st.sampled_from(
        [
            "{}",
            "```python\n{}\n```",
            "Here:\n```\n{}\n```\nUse it so:\n```python\nadd(input())\n```",
            "<think>no</think>\n{}",
        ]
    ),
)
def test_code_is_paid_however_it_is_presented_and_other_code_is_not(offset, dress):
    task = RewardInput(TASK, None, [{"role": "user", "content": TASK["prompt"]}])
    assert UnitTests().scores([task.with_reply(dress.format(f"{RIGHT} + {offset}"))]) == [offset == 0]


@needs_a_sandbox
def test_a_reply_cannot_get_out_and_earns_nothing_by_ending_early(saved, make, group, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "not-for-the-sandbox")
    (secret := tmp_path / "secret.txt").write_text("mine")
    make_env = make(saved([TASK]), "code", options={"code_seconds": 2, "code_megabytes": 200})
    with socket.create_server(("127.0.0.1", 0)) as server:
        attempts = {
            "open('scratch.txt', 'w').write('fine')": True,
            f"import socket; socket.create_connection({server.getsockname()}, 1)": False,
            f"open({str(secret)!r}).read()": False,
            f"open({str(tmp_path / 'written.txt')!r}, 'w')": False,
            "import sys; open(sys.prefix + '/written.txt', 'w')": False,
            "import os; os.environ['SHOP_PASSWORD']": False,
            "import sys; sys.exit(0)": False,
            "import os; os._exit(0)": False,
            "while True: pass": False,
            "big = bytearray(400_000_000)": False,
        }
        played = group(make_env, *(f"{RIGHT}\n{attempt}" for attempt in attempts))
    assert [(each.total_reward, each.error) for each in played] == [(paid, None) for paid in attempts.values()]
    assert not (tmp_path / "written.txt").exists()


@needs_a_sandbox
@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ({"solution": WRONG}, r"does not pay tasks\.jsonl, row 1 its own answer"),
        ({"tests": "x = 1"}, "pass with no code at all"),
        ({"tests": "assert ("}, "not valid Python"),
        ({"tests": None}, "needs tests in the column tests"),
    ],
)
def test_tests_that_cannot_tell_right_from_wrong_are_refused(saved, make, row, complaint):
    with pytest.raises(RewardLabError, match=complaint):
        make(saved([TASK | row]), "code")


def test_with_no_sandbox_nothing_runs(saved, make, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RewardLabError, match=r"needs a sandbox.*apt install bubblewrap"):
        make(saved([TASK]), "code")
