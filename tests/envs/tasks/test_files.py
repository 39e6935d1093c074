import csv
import gzip
import io
import json
import random
import tracemalloc
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from rewardlab import RewardLabError, seeds
from rewardlab.experiment.traits import task_traits
from rewardlab.recipe import recipe_for
from rewardlab.rollout.loop import first_observation
from rewardlab.tables import rows as reading

ROWS = [{"question": f'Café {n}, "twice";\n  and then?', "answer": 2 * n} for n in range(40)]


def table(delimiter=",", ending="\r\n"):
    writer = csv.DictWriter(text := io.StringIO(), list(ROWS[0]), delimiter=delimiter, lineterminator=ending)
    writer.writeheader()
    writer.writerows(ROWS)
    return text.getvalue()


def parquet():
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), file := io.BytesIO(), row_group_size=7)
    return file.getvalue()


LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
STREAMED = {
    "shuffled.jsonl": "".join(json.dumps(row) + "\n" for row in random.Random(0).sample(ROWS, 40)).encode(),
    "commented.jsonl": f"\ufeff# mine\n\n{LINES}\n".replace("\n", "\r\n").encode(),
    "lines.json": LINES.encode(),
    "packed.jsonl.gz": gzip.compress(LINES.encode()),
    "array.json": json.dumps(ROWS).encode("utf-8-sig"),
    "indented.jsonl": json.dumps(ROWS, indent=2).encode(),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}, indent=1).encode(),
    "plain.csv": table().encode(),
    "tabs.tsv": table("\t", "\n").encode(),
    "titled.csv": f"sep=;\nMy tasks;\n;\n{table(';')};\n".encode("utf-8-sig"),
    "rows.parquet": parquet(),
}
SMALL = {
    "excel.csv": table(";").encode("cp1252"),
    "unicode.txt": table("\t").encode("utf-16"),
    "columns.json": json.dumps({name: [row[name] for row in ROWS] for name in ROWS[0]}).encode(),
}


def splits(make_env):
    tasks = make_env.setup.tasks
    return {split: [tasks.at(split, at).row for at in range(count)] for split, count in tasks.info.counts.items()}


@pytest.mark.parametrize(
    ("name", "is_large"), [*((n, True) for n in STREAMED), *((n, False) for n in STREAMED | SMALL)]
)
def test_every_format_and_order_gives_the_same_splits(saved, make, monkeypatch, name, is_large):
    expected = splits(make(saved(ROWS)))
    if is_large:
        monkeypatch.setattr(reading, "READ_WHOLE_BYTES", 0)
    assert splits(make(saved((STREAMED | SMALL)[name], name))) == expected
    assert list(map(len, expected.values())) == [28, 4, 8]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("注文した荷物がまだ届きません", "cp932"),
        ("我的包裹在哪里", "gbk"),
        ("내 소포는 어디에 있나요", "cp949"),
        ("Где моя посылка", "cp1251"),
        ("Gdzie jest moja przesyłka? Dziękuję", "cp1250"),
        ("Où est passé mon colis de 20 € ?", "cp1252"),
        ("It costs £5 – isn’t that dear?", "cp1252"),
        ("Größe 😀", "utf-16-le"),
    ],
)
def test_a_table_that_excel_saved_in_any_language_is_read_as_it_was_typed(saved, make, text, encoding):
    content = "question,answer\r\n" + "".join(f"{text} {n},{n}\r\n" for n in range(3))
    rows = splits(make(saved(content.encode(encoding), "excel.csv")))["final"]
    assert {row["question"] for row in rows} == {f"{text} {n}" for n in range(3)}


def test_a_repeated_row_is_on_one_side_also_in_other_capitals_and_spaces(saved, make, sums):
    again = [{"question": f" {row['question'].upper()}  ", "answer": row["answer"]} for row in sums]
    found = splits(make_env := make(saved(3 * sums + again)))
    answers = [{row["answer"] for row in rows} for rows in found.values()]
    assert list(map(len, answers)) == [42, 6, 12] and len(set().union(*answers)) == 60
    assert "Rows that repeat others are left out: 120." in make_env.spec.adaptation.remarks


def test_eval_tasks_are_the_final_set_whatever_their_columns_and_leave_the_training_set(saved, make, sums):
    final = [{"problem": row["question"], "target": row["answer"]} for row in sums[:25]]
    found = splits(make_env := make(saved(sums), eval_tasks=saved(final, "final.jsonl")))
    assert sorted(row["answer"] for row in found["final"]) == list(range(0, 50, 2))
    assert min(row["answer"] for row in found["training"] + found["checkpoint"]) == 50
    assert recipe_for(task_traits(make_env), {}).config.eval_episodes == 25


def user(text):
    return {"role": "user", "content": text}


SYSTEM, REPLY = {"role": "system", "content": "Be brief."}, {"role": "assistant", "content": "A"}


@pytest.mark.parametrize(
    ("row", "options", "messages"),
    [
        ({"Problem": "Q", "Final Answer": "A"}, {}, [user("Q")]),
        (
            {"prompt": [SYSTEM, user("Do Q")], "question": "Q", "answer": "A", "solution": "So A"},
            {},
            [SYSTEM, user("Do Q")],
        ),
        ({"messages": [user([{"type": "text", "text": "Q"}]), REPLY]}, {}, [user("Q")]),
        ({"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A"}]}, {}, [user("Q")]),
        ({"prompt": str([user("Q")]), "reward_model": {"ground_truth": "A"}}, {}, [user("Q")]),
        ({"instruction": "Do", "input": "Q", "output": "A", "system": "Be brief."}, {}, [SYSTEM, user("Do\n\nQ")]),
        ({"frage": "Q", "label": "A"}, {}, [user("Q")]),
        ({"x": "Q", "y": "A", "question": "no"}, {"prompt": "X", "answer": "y"}, [user("Q")]),
        ({"context": "C", "question": "Q", "answer": "A"}, {"prompt": "context, question"}, [user("C\n\nQ")]),
        ({"text": "{label}", "label": "A"}, {"prompt": r"Topic {of}:\n{text}"}, [user("Topic {of}:\n{label}")]),
    ],
)
def test_the_prompt_and_the_answer_are_found(saved, make, say, row, options, messages):
    make_env = make(saved([row]), options=options)
    assert first_observation(make_env, 0).messages == messages and say(make_env, "A").success


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("a.jsonl", [{"question": "Q", "problem": "P", "answer": 1}], "question and problem could each be the prompt"),
        ("a.jsonl", [{"question": "Q", "answer": 1, "label": 2}], "answer and label could each .* --option answer="),
        ("a.jsonl", [{"x": "Q", "y": "P"}], "No column of x, y looks like the prompt"),
        ("a.jsonl", [{"question": "Q"}], "exact needs an answer.*No column"),
        ("a.jsonl", [{"question": "Q", "answer": 1}, {"question": "R"}], "line 2: its answer is empty"),
        ("a.jsonl", [{"question": "Q", "answer": 1}, {"answer": 1}], "line 2: its question is empty"),
        ("a.jsonl", [{"prompt": [{"content": "Q"}]}], "row 1: a message needs a role"),
        ("a.jsonl", [{"prompt": [user([{"type": "image"}])]}], "other than text"),
        ("a.jsonl", '{"question": "Q"}\n{"question": \n', "line 2, is not JSON"),
        ("a.json", "[1, 2]", "row 1, should be a JSON object"),
        ("a.json", "[" * 100_000, "Cannot read"),
        ("a.csv", "question,answer\nOne, two,3\n", "line 2, has 3 cells.*quotation marks"),
        ("a.csv", 'question,answer\nQ,1\n"Open,2\nR,3\n', "line 3, has a quotation mark out of place"),
        ("a.csv", "question,answer\n", "holds no tasks"),
        ("a.jsonl", "", "holds no tasks"),
        ("a.xlsx", b"PK\x03\x04", "Save its table as CSV"),
        ("a.parquet", b"PAR1 cut short", "Cannot read"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_named_with_the_cause(saved, make, name, content, complaint):
    with pytest.raises(RewardLabError, match=complaint) as refusal:
        make(saved(content, name))
    assert name in str(refusal.value)


def test_numbers_in_a_table_are_numbers_unless_that_would_change_one(saved, make):
    reward = saved("def coded(reply, code): return reply == code", "coded.py")
    rows = splits(make(saved("question, answer, code\nA, 1.5, 007\nB, 2, 12\n", "typed.csv"), reward))["final"]
    assert sorted((row["answer"], row["code"]) for row in rows) == [(1.5, "007"), (2, "12")]
    rows = splits(make(saved("```\nquestion;answer\nA;1,5\nB;2\n```\n", "german.csv")))["final"]
    assert sorted(row["answer"] for row in rows) == [1.5, 2]


@pytest.mark.long
def test_rows_stay_out_of_memory(saved, make):
    path = saved([{"question": f"{n} {'long ' * 1000}", "answer": n} for n in range(4000)])
    tracemalloc.start()
    make_env = make(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4_000_000 and len(first_observation(make_env, seeds.FINAL.start).text) > 5000  # of 20 MB


def test_few_answers_become_the_choices_but_only_those_of_the_training_rows(saved, make, sums):
    rows = [{"question": f"Is {n} even?", "answer": ["yes", "no"][n % 2]} for n in range(60)]
    odd_one = saved([{"question": "Is a half even?", "answer": "neither"}], "final.jsonl")
    assert make(saved(rows), eval_tasks=odd_one).spec.adaptation.replies == ("no", "yes")
    assert make(saved(rows), options={"choices": "no"}).spec.adaptation.replies == ()
    assert make(saved(rows), options={"choices": "up, down"}).spec.adaptation.replies == ("up", "down")
    assert make(saved(sums)).spec.adaptation.replies == ()


def test_a_column_that_may_be_part_of_the_prompt_is_pointed_out(saved, make):
    (caution,) = make(saved([{"question": "Q", "text": "T", "answer": "a"}])).spec.adaptation.cautions
    assert "--option prompt=text,question" in caution


def test_final_tasks_keep_their_system_prompt_under_another_name_and_stay_out_of_training(saved, make, sums):
    tasks = saved([row | {"system": "Be brief."} for row in sums])
    final = saved([row | {"system_prompt": "Be brief."} for row in sums[:25]], "final.jsonl")
    found = splits(make_env := make(tasks, eval_tasks=final))
    assert min(row["answer"] for row in found["training"] + found["checkpoint"]) == 50
    assert "Be brief." in first_observation(make_env, seeds.FINAL.start).text


@pytest.mark.parametrize("having", [0, 1])
def test_a_system_prompt_in_only_one_of_the_two_files_is_refused(saved, make, sums, having):
    files = [sums, sums[:25]]
    files[having] = [row | {"system": "Be brief."} for row in files[having]]
    with pytest.raises(RewardLabError, match="Only one of the two files of tasks has the column system"):
        make(saved(files[0]), eval_tasks=saved(files[1], "final.jsonl"))


def test_an_array_that_begins_on_the_line_of_its_first_row_is_json(saved):
    path = Path(saved('[{"prompt": "a"},\n{"prompt": "b"}]', "tasks.json"))
    assert [row for _, row in reading.read_rows(path, ["prompt"])] == [{"prompt": "a"}, {"prompt": "b"}]


@pytest.mark.parametrize("condition", ["reward=>1", "reward>=high", "reward=<1", "reward===1"])
def test_a_mistyped_condition_of_success_is_refused(saved, make, sums, condition):
    with pytest.raises(RewardLabError, match="The option success"):
        make(saved(sums), options={"success": condition})
