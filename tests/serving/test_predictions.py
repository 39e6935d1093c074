import csv
import json

import pandas
import pandas as pd
import pytest

import rewardlab
from rewardlab import RewardLabError
from rewardlab.serving import answering
from rewardlab.tables.writing import write_table
from support.labels import QUICK, label_rows, train_labels
from support.running import run_apart


def asked(episodes):
    return [each.steps[0].prompt.split("user\n")[1].partition("<|end|>")[0] for each in episodes]


def test_on_the_final_tasks_it_gives_the_runs_own_replies(labelled):
    final = labelled.episodes()
    assert labelled.predict(asked(final), progress=False) == [each.reply for each in final]


@pytest.mark.long
def test_so_does_a_sampled_run_with_a_template_whose_reward_is_gone(tiny_model, saved, tmp_path):
    reward, rows = (
        saved("def longer(reply): return len(reply)", "longer.py"),
        [{"topic": f"no. {n}"} for n in range(60)],
    )
    flags = {"options": {"prompt": "Tell of {topic}!"}, "steps": 2, "max_tokens": 6, "eval_temperature": 1}
    run = rewardlab.train(rows, reward=reward, model=tiny_model, **flags, **QUICK)
    (tmp_path / "longer.py").unlink()
    replies = {
        f"Tell of {row['topic']}!": row["reply"] for row in rewardlab.load(run.path).predict(rows, progress=False)
    }
    assert [replies[prompt] for prompt in asked(run.episodes())] == [each.reply for each in run.episodes()]
    assert len(set(replies.values())) > 50


def test_every_row_is_answered_once_in_order_and_keeps_its_cells(labelled, cli, saved, tmp_path):
    lines = ["id;Text;reply", "007;1 peak;=1+1", "8;2 flat;x", "9;;y", "10;1 peak;z", f"11;{'peak ' * 3000};long"]
    file = saved("\r\n".join(lines).encode("utf-16"), "new.csv")
    printed = cli("predict", "labels", file, "--out", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as out:
        header, *rows = csv.reader(out)
    assert header == ["id", "Text", "original_reply", "reply"]
    assert [row[:3] for row in rows] == [line.split(";") for line in lines[1:]]
    assert [row[3] for row in rows] == ["b", "a", "", "b", ""] and "2 rows got no reply: line 4, line 6" in printed.err


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".parquet", ".xlsx", ".tsv"])
def test_each_format_holds_the_same_rows(labelled, tmp_path, suffix):
    rows = [{"prompt": "1 peak", "note": "=A1", "n": 1}, {"prompt": "2 flat", "note": "é", "n": 2}]
    out = labelled.predict(rows, tmp_path / "new" / f"out{suffix}", progress=False)
    read = {".jsonl": lambda path: pd.read_json(path, lines=True), ".json": pd.read_json, ".parquet": pd.read_parquet}
    found = (read | {".xlsx": pd.read_excel, ".tsv": pd.read_table})[suffix](out).to_dict("records")
    assert found == [rows[0] | {"reply": "b", "note": "'=A1" if suffix == ".tsv" else "=A1"}, rows[1] | {"reply": "a"}]


def test_a_dataframe_keeps_its_index_and_a_text_file_its_first_line(labelled, saved):
    frame = labelled.predict(pd.DataFrame({"prompt": ["1 peak", "2 flat"]}, index=[7, 3]), progress=False)
    assert frame["reply"].to_dict() == {7: "b", 3: "a"}
    assert [row["reply"] for row in labelled.predict(saved("1 peak\n\n2 flat\n", "new.txt"), progress=False)] == [
        "b",
        "a",
    ]


@pytest.mark.parametrize(
    ("content", "out", "cause"),
    [
        ("Where is my parcel?\nIt is late.\n", "out.csv", "lacks the column 'prompt'"),
        ("prompt\n", "out.csv", "holds no rows"),
        ("prompt\n1 peak\n", "out.doc", "should end in one of"),
    ],
)
def test_bad_input_is_named(labelled, cli, saved, tmp_path, content, out, cause):
    assert cause in cli("predict", "labels", saved(content, "new.csv"), "--out", tmp_path / out).refusal


def test_an_interrupt_leaves_the_earlier_file_whole(labelled, cli, saved, tmp_path, monkeypatch):
    def interrupted(model, rows):
        yield answering.Prediction("a")
        raise KeyboardInterrupt

    monkeypatch.setattr(answering.RunModel, "answer", interrupted)
    (out := tmp_path / "out" / "replies.csv").parent.mkdir()
    out.write_text("earlier")
    assert cli("predict", "labels", saved(label_rows(5)), "--out", out).status == 130
    assert (list(out.parent.iterdir()), out.read_text()) == ([out], "earlier")


def test_chat_answers_each_line(labelled, cli, monkeypatch, saved):
    with open(saved("1 peak\n\n2 flat\n/exit\n3 peak\n", "typed")) as typed:  # noqa: PTH123
        monkeypatch.setattr("sys.stdin", typed)
        assert cli("chat", "labels").out == "b\na\n"


@pytest.mark.long
def test_a_stopped_run_answers_from_its_best_checkpoint(tiny_model, stop_at, saved, home):
    flags = ["--tasks", saved(label_rows()), "--reward", "exact", "--model", tiny_model, "--learning-rate", 5e-3]
    stop_at(13, "train", *flags, "--group-size", 8, "--steps", 20, "--eval-every-steps", 6, "--out", home / "a")
    printed = run_apart("predict", "a", saved(label_rows(420)[400:], "new.jsonl"), "--out", home / "out.jsonl")
    rows = list(map(json.loads, (home / "out.jsonl").read_text().splitlines()))
    assert "best checkpoint so far" in printed.stderr and sum(row["reply"] == row["answer"] for row in rows) >= 18


@pytest.mark.long
def test_runs_of_the_last_release_and_of_an_environment_answer_too(old, run):
    assert rewardlab.load(old("tasks").path).predict(["My parcel is late."], progress=False)[0].isalpha()
    assert "action_type" in json.loads(rewardlab.load(run.path).predict(["What now?"], progress=False)[0])


@pytest.mark.long
def test_a_runs_tools_take_part_but_only_where_they_are_trusted(tiny_model, saved, monkeypatch, tmp_path):
    tools = saved('def look(word: str) -> str:\n    """Look."""\n    return word\n', "tools.py")
    run = train_labels(
        tiny_model, label_rows(40), tools=tools, steps=1, group_size=2, max_tokens=40, eval_temperature=0
    )
    prompts = [row["prompt"] for row in label_rows(40)]
    assert {each.reply for each in run.episodes()} <= set(rewardlab.load(run.path).predict(prompts, progress=False))
    monkeypatch.setenv("REWARDLAB_CACHE", str(tmp_path / "another machine"))
    with pytest.raises(rewardlab.RewardLabError, match="If you trust it"):
        rewardlab.load(run.path).predict(prompts, progress=False)


def test_a_frame_keeps_both_its_earlier_columns_of_replies(labelled):
    frame = pandas.DataFrame({"prompt": ["1 peak"], "reply": ["second"], "original_reply": ["first"]})
    found = labelled.predict(frame, progress=False)
    assert found.columns.is_unique and (found["original_reply"][0], found["original_reply_"][0]) == ("first", "second")


def test_nothing_is_cut_or_left_unwritten_in_silence(labelled, tmp_path):
    with pytest.raises(RewardLabError, match="no rows"):
        labelled.predict([], out=tmp_path / "out.csv")
    with pytest.raises(RewardLabError, match="32,767"):
        write_table(tmp_path / "out.xlsx", ["reply"], [{"reply": "x" * 40_000}])
    assert not list(tmp_path.glob("out.*"))
