import pytest
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from rewardlab.envs.registry import env_for, spec_of
from rewardlab.experiment.rival_choice import few_shot_is_cheap
from rewardlab.experiment.traits import find_recipe
from rewardlab.store.folder import RunFolder
from rewardlab.store.logs import read_columns
from rewardlab.workers.trust import without_foreign_destinations
from support import ROOT, TOYS
from support.labels import label_rows, train_labels


@pytest.fixture
def oracle(host):
    """An endpoint that knows the labels, and takes no temperature."""
    app = FastAPI()
    app.is_broke = False
    app.get("/v1/models")(lambda: {"data": [{"id": "oracle"}, {"id": "other"}]})

    @app.post("/v1/chat/completions")
    async def chat(request: Request):
        if app.is_broke or "temperature" in (asked := await request.json()):
            return JSONResponse({"error": "temperature is not supported"}, 402 if app.is_broke else 400)
        return {"choices": [{"message": {"content": "ab"["peak" in asked["messages"][-1]["content"]]}}]}

    app.url = host(app).url
    return app


def test_few_shot_sees_each_answer_and_no_final_task(labelled):
    final = {each.steps[0].prompt.split("user\n")[1] for each in labelled.episodes("pre")}
    shown = labelled.episodes("few_shot")[0].steps[0].prompt.split("<|start|>user\n")[1:-1]
    assert len(shown) == 8 and {each.split("assistant\n")[1][0] for each in shown} == {"a", "b"}
    assert not {each.partition("<")[0] for each in shown} & {each.partition("<")[0] for each in final}
    results = labelled.results
    assert results.post_against["few_shot"].paired and results.rivals["few_shot"].prompt_characters > 400


@pytest.mark.long
def test_every_kind_of_rival_plays_the_same_tasks_and_is_in_the_report(tiny_model, oracle, tmp_path):
    run = train_labels(tiny_model, rival=["sft", tiny_model, f"{oracle.url}#oracle"])
    results, players = run.results, RunFolder(run.path).record().players
    assert [each.task for each in run.episodes("rival_2")] == [each.task for each in run.episodes()]
    assert results.baselines["rival_2"].success_rate == 1 and results.rivals["rival_2"].name == "oracle"
    assert results.baselines["rival_1"] == results.pre and results.post_against["rival_1"].verdict == "improved"
    log = read_columns(run.path / "training_log.csv")
    assert players["sft"].training_s == pytest.approx(sum(log["rollout_s"]) + sum(log["update_s"]), abs=0.1)
    assert results.baselines["sft"].n == results.post.n and results.rivals["sft"].training_s > 0
    page = (run.path / "report.html").read_text()
    assert "plain fine-tuning for the same time" in page and "oracle" in page and tiny_model not in page
    assert run.verdict == "improved" and run.verify(progress=False).ok


@pytest.mark.long
def test_a_test_takes_rivals_and_one_that_fails_costs_no_verdict(labelled, oracle, cli, saved):
    oracle.is_broke = True
    new = saved([row | {"prompt": f"9{row['prompt']}"} for row in label_rows(40)])
    rivals = ["--rival", "few-shot", "--rival", "sft", "--rival", oracle.url, "--endpoint-model", "oracle"]
    printed = cli("test", "labels", "--tasks", new, *rivals, "--require", "improved")
    assert printed.status == 0 and "with a few examples" in printed.out and "plain fine-tuning" in printed.out
    assert "has no result" in printed.out and "wants payment" in printed.out
    assert cli("verify", "labels").status == 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--rival", "fewshots"], "Unknown rival"),
        (["--rival", "http://127.0.0.1:9/v1?key=abc"], "may hold no password"),
        (["--rival", "sft", "--env", f"{TOYS.with_name('foolers.py')}:Coin"], "has neither"),
        (["--algorithm", "sft", "--env", f"{TOYS.with_name('foolers.py')}:Coin"], "has neither"),
    ],
)
def test_a_rival_that_cannot_play_is_refused_before_the_run(cli, tiny_model, home, flags, cause):
    assert cause in cli("train", "--model", tiny_model, *flags).refusal and not home.exists()


def test_few_shot_is_added_only_to_a_run_that_is_ten_times_its_work():
    config = find_recipe(
        {"tasks": str(ROOT / "examples" / "tickets.csv"), "reward": ["exact"]}, reads_model=False
    ).config
    assert [few_shot_is_cheap(config, spec_of(env_for(config)), steps) for steps in (5, 30)] == [False, True]


@pytest.mark.long
def test_sft_is_a_whole_run_by_itself(tiny_model):
    run = train_labels(tiny_model, algorithm="sft", group_size=None)
    assert (run.verdict, run.config["group_size"]) == ("improved", 1) and run.verify(progress=False).ok
    page = (run.path / "report.html").read_text()
    assert "SFT&#39;s own" in page and "GRPO" not in page and "epsilon" not in run.recipe


def test_a_run_from_elsewhere_sends_nothing_to_the_hosts_that_it_names(labelled):
    folder = RunFolder(labelled.path)
    config = folder.record().config | {"rival": ["sft", "http://127.0.0.1:9/v1"], "report_to": ["wandb"]}
    folder.update_record(config=config)
    assert without_foreign_destinations(folder, config) == config | {"rival": ["sft"], "report_to": []}
