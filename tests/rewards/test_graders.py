import json
from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from rewardlab import RewardLabError
from rewardlab.rewards.graders import exact, fields, number
from rewardlab.rewards.maths import math
from rewardlab.rewards.numbers import only_number
from support import shared

GRADERS = {"exact": exact, "number": number, "math": math}
CASES = [
    (
        "exact",
        "New York",
        [" new  york.\n", "<think>Paris?</think><answer>New York</answer>"],
        ["In New York", "", "NewYork"],
    ),
    ("exact", "<answer> don't </answer>", ["Don’t", "<answer>don't</answer>"], ["do", "not don't"]),
    ("exact", "(B)", ["B", "b)", "**(B)**"], ["A", "B or C"]),
    ("exact", ["a", True], ["A", "true"], ["a true"]),
    ("exact", [0, 1, 2], ["[0,1,2]", "0, 1, 2", "```json\n[0, 1, 2]\n```"], ["0", "[0, 2, 1]", "[0, true, 2]"]),
    (
        "exact",
        '{"a": 1, "b": [null]}',
        ['{"b":[null],"a":1.0}', "{'a': 1, 'b': [None]}"],
        ['{"a": 1}', '{"a":1,"b":[null],"c":2}'],
    ),
    (
        "exact",
        '[{"name": "f", "arguments": {"x": 1}}]',
        ['<tool_call>{"name":"f","arguments":{"x":1}}</tool_call>'],
        ["[]"],
    ),
    ("exact", {"text": ["Orla", "Orla Dunne"], "answer_start": [0, 0]}, ["orla dunne"], ["0"]),
    ("exact", 1e-05, ["0.00001", "1e-5"], ["0.00002", "0"]),
    ("exact", "1.10", ["1.10"], ["1.1"]),
    ("exact", "007", ["007"], ["7"]),
    ("exact", "C++", ["c++"], ["C", "C#"]),
    (
        "number",
        "3 + 4 = <<3+4=7>>7\n#### 1,250",
        ["It costs $1,250.00.", "#### 1250\nin 3 days", r"\boxed{1{,}250} of 9", "1.250,00 €"],
        ["1250 less 1", "-1250", "1.250", "none"],
    ),
    (
        "number",
        -0.5,
        ["−1/2", r"\frac{-1}{2}", "The answer is -.5, not 3", "-5e-1", "-0,5", "-50%"],
        ["1-0.5", "<think>-0.5", "0.5"],
    ),
    ("number", 10**20, ["100000000000000000000", "10^{20}", "1×10²⁰"], ["100000000000000000001", "9" * 100_000, "20"]),
    (
        "number",
        18,
        [
            "The answer is 9 * 2 = 18",
            "The answer is 18, because 20 - 2 is.",
            "She has **18** after 2 days.",
            "#### Step 1\nSo 18 g of CO2",
            "eighteen",
        ],
        ["18 or 19", "19 or 18", "17-18", "3:18", "2^18", r"\boxed{18\sqrt{3}}", "18 million"],
    ),
    ("number", "1 1/2", ["1.5", "3/2", "1½", r"1\frac{1}{2}"], ["1/2", "2 1/2", "11/2"]),
    ("number", "24 m²", ["24", "24 m^2", "24 square meters"], ["2", "999 m²", "24 cm²"]),
    ("number", "1/3", ["0.333333", "2/6"], ["0.33", "3"]),
    ("number", 0.123456, ["0.1234560"], ["0.123457"]),
    ("math", r"\frac{\sqrt{2}}{2}", [r"So $\boxed{\frac{1}{\sqrt2}}$.", r"1/\sqrt{2}", "√2/2"], [r"\sqrt{2}", "2"]),
    ("math", r"Expanding gives $\boxed{x^2+2x+1}$", ["(x+1)^2", "The answer is (x+1)²."], ["x^2+1", "1"]),
    (
        "math",
        "Twice 9 is 18\n#### 18",
        ["She makes 18 dollars.", "\\boxed{2 \\cdot 9}\n\n#### Check\n3"],
        ["She makes 9 dollars.", r"\boxed{18, 19}"],
    ),
    ("math", "0.1", ["x = 0,1"], ["0, 1", "x = 1"]),
    ("math", "B", ["The answer is B.", r"\boxed{\text{(B)}}"], ["A or B"]),
    ("math", r"\text{east}", ["East"], ["seat"]),
    ("math", "0.0000004", [r"4 \times 10^{-7}"], ["0.0000001", "0"]),
]


@pytest.mark.parametrize(("grader", "answer", "right", "wrong"), CASES, ids=lambda value: str(value)[:20])
def test_a_reply_is_graded_as_a_careful_person_would(grader, answer, right, wrong):
    assert [reply for reply in right + wrong if GRADERS[grader](reply, answer)] == right


def test_the_reference_cases_and_every_answer_of_gsm8k():
    cases = map(json.loads, shared("cases/graders.jsonl").read_text().splitlines())
    assert [each for each in cases if GRADERS[each["reward"]](each["reply"], each["answer"]) != each["right"]] == []
    answers = [json.loads(line)["answer"] for line in shared("tasks/gsm8k.jsonl").read_text().splitlines()]
    assert [only_number(each).value for each in answers] == [
        int(a.rpartition("####")[2].replace(",", "")) for a in answers
    ]


DRESSES = st.sampled_from(
    ["{}", " {}\n", "{}.", "**{}**", "`{}`", '"{}"', "<answer>{}</answer>", "<think>7 or no</think>{}"]
)
SENTENCES = st.sampled_from(
    ["The answer is {}.", "After 3 steps she has {}", r"So $\boxed{{{}}}$ in 2 ways.", "3 + 4\n#### {}", "x = {}"]
)
WORDS = st.lists(st.sampled_from(["billing", "not", "refund", "é", "c++", "x1", "don't"]), min_size=1, max_size=3).map(
    " ".join
)
VALUES = st.builds(
    lambda units, places: Decimal(units).scaleb(-places), st.integers(-(10**9), 10**9), st.integers(0, 2)
)
SPELLINGS = st.sampled_from(
    [
        lambda value: f"{value:f}",
        lambda value: f"{value:,f}",
        lambda value: f"{value:,f}".replace(",", "\u202f"),
        lambda value: f"{value:f}".replace(".", ","),
        lambda value: f"{value:f}".replace("-", "−"),
        lambda value: f"{value:.4f}",
        lambda value: f"{value:e}",
        lambda value: f"{value:e}".replace("e+", " × 10^").replace("e", " × 10^"),
        lambda value: "{0.numerator}/{0.denominator}".format(Fraction(value)),
    ]
)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers(2, 99) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=5,
)
OBJECTS = st.dictionaries(st.sampled_from("abcd"), DATA.filter(lambda value: value is not None), min_size=1)
JSON_SPELLINGS = st.sampled_from(
    [json.dumps, repr, lambda value: f"```json\n{json.dumps(dict(reversed(value.items())), indent=2)}\n```"]
)


@given(WORDS, WORDS, DRESSES, st.sampled_from([str, str.upper, str.title, lambda text: text.replace("'", "’")]))
def test_exact_pays_words_in_any_spelling_and_no_others(answer, other, dress, spell):
    assert exact(dress.format(spell(answer)), answer) and exact(dress.format(spell(other)), answer) == (other == answer)


@settings(max_examples=400)
@given(VALUES, VALUES, SPELLINGS, SPELLINGS, DRESSES | SENTENCES, st.sampled_from(["", " kg", " m²", " apples"]))
def test_number_pays_a_number_in_any_spelling_and_no_other(value, other, spell, spell_answer, dress, unit):
    for each in (value, other, value + Decimal("0.01"), -value):
        assert number(dress.format(spell(each) + unit), spell_answer(value)) == (each == value)


@settings(max_examples=40)
@given(
    VALUES,
    SPELLINGS,
    DRESSES | SENTENCES,
    st.integers(2, 9),
    st.sampled_from(["{}x+1", "1 + {} x", r"\frac{{2({}x+1)}}{{2}}"]),
)
def test_math_pays_a_number_or_a_formula_in_any_spelling_and_no_other(value, spell, dress, factor, formula):
    assert math(dress.format(spell(value)), str(value)) and not math(dress.format(spell(value + 1)), str(value))
    assert [math(rf"\boxed{{{formula.format(each)}}}", f"{factor}x + 1") for each in (factor, factor + 1)] == [
        True,
        False,
    ]


def _without_nulls(value):
    if isinstance(value, dict):
        return {name: _without_nulls(each) for name, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


@given(OBJECTS, OBJECTS, JSON_SPELLINGS)
def test_exact_and_fields_pay_an_object_in_any_spelling_and_no_other(answer, other, spell):
    assert exact(spell(answer), answer) and exact(spell(other), answer) == (
        _without_nulls(other) == _without_nulls(answer)
    )
    assume(spell is not repr)
    right = {name: _without_nulls(other.get(name)) == _without_nulls(value) for name, value in answer.items()}
    assert fields(f"Here it is: {spell(other)}", answer) == right and all(fields(spell(answer), answer).values())


@pytest.mark.parametrize(
    "answer", ["3 or 4", "(1, 2)", "3:30", "2020-01-05", r"2\sqrt{3}", "3 hours 20 minutes", "Paris"]
)
def test_an_answer_that_is_not_one_number_is_refused_with_its_row(saved, make, sums, answer):
    with pytest.raises(RewardLabError, match=r"cannot grade tasks\.jsonl, line 61: .* is not one number"):
        make(saved([*sums, {"question": "And this?", "answer": answer}]), "number")


def test_decimal_commas_are_read_unless_they_leave_doubt(saved, make, say):
    make_env = make(saved('question,answer\nQ,"16,5"\n', "a.csv"), "number")
    assert [say(make_env, reply).success for reply in ("16.5", "16,5", "5")] == [True, True, False]
    with pytest.raises(RewardLabError, match=r"line 3: .*'1,125' can be read in two ways"):
        make(saved("question;answer\nQ;16,5\nR;1,125\n", "b.csv"), "number")


def test_a_built_in_that_would_not_pay_a_rows_own_answer_is_refused(saved, make, sums):
    with pytest.raises(RewardLabError, match="line 61: it would not pay the row's own answer"):
        make(saved([*sums, {"question": "Who?", "answer": {"text": [], "answer_start": []}}]))


def test_capitals_count_where_they_are_the_task_and_a_list_can_be_the_answer(saved, make, say):
    make_env = make(saved([{"question": "Shout: hello", "answer": "HELLO"}]))
    assert [say(make_env, reply).success for reply in ("HELLO", "hello")] == [True, False]
    make_env = make(saved([{"question": "Sort: b a", "answer": ["a", "b"]}]), options={"lists": "whole"})
    assert [say(make_env, reply).success for reply in ("a, b", "a")] == [True, False]


def test_math_grades_in_a_worker_and_scores_what_it_cannot_compute_as_wrong(saved, make, say, monkeypatch):
    make_env = make(saved([{"question": "Say?", "answer": r"\sqrt{8}"}]), "math")
    monkeypatch.setattr("rewardlab.rewards.maths.LIMIT_S", 3)
    played = [say(make_env, reply) for reply in (r"2\sqrt2", r"\boxed{9^{9^{9^{9^9}}}}")]
    assert [(each.success, each.error) for each in played] == [(True, None), (False, None)]


def test_nan_and_infinity_are_no_numbers():
    assert [only_number(float(each)) for each in ("nan", "inf")] == [None, None]
