import base64
import hashlib
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import itsdangerous
import pytest
import yaml
from playwright.sync_api import expect

from support import ROOT, TOYS
from support.hub import TOKEN
from support.running import wait_for

SPACE = ("space", "tester/lab")
OAUTH = {"OAUTH_CLIENT_ID": "id", "OAUTH_CLIENT_SECRET": "secret", "OAUTH_SCOPES": "openid profile"}


def session_cookie(user):
    """What Gradio stores once Hugging Face has signed a user in, signed with this test's own secret."""
    profile = {"preferred_username": user, "name": user, "profile": "", "picture": ""}
    session = {"oauth_info": {"userinfo": profile, "expires_at": time.time() + 600, "access_token": "", "scope": ""}}
    signer = itsdangerous.TimestampSigner(hashlib.sha256(b"secret-v4").hexdigest())
    return signer.sign(base64.b64encode(json.dumps(session).encode())).decode()


def python_for(folder):
    """With REWARDLAB_CLEAN_BUILD=1, a new environment built as Spaces builds it, which takes minutes."""
    if not os.environ.get("REWARDLAB_CLEAN_BUILD"):
        return sys.executable
    version = yaml.safe_load((folder / "README.md").read_text().split("---")[1])["sdk_version"]
    subprocess.run([sys.executable, "-m", "venv", folder.parent / "venv"], check=True)
    python, wanted = (
        folder.parent / "venv/bin/python",
        ["-r", folder / "requirements.txt", f"gradio[oauth,mcp]=={version}"],
    )
    subprocess.run([python, "-m", "pip", "install", "--quiet", *wanted], check=True)
    return python


@pytest.mark.long
def test_a_deployed_space_trains_for_its_owner_alone_and_keeps_the_run(
    cli, signed_in, serve, page, tiny_model, tmp_path
):
    (extra := tmp_path / "extra.txt").write_text("\ufeffsix\r\n")
    flags = ["--env", f"{TOYS}:Doors", "--requirements", extra, "--share-token", "--pause-when-done"]
    assert cli("deploy", "--space", "lab", *flags).out.strip() == f"{signed_in.url}/spaces/tester/lab"
    settings = {call[2]["key"]: call[2]["value"] for call in signed_in.space_calls}
    assert settings == {"HF_TOKEN": TOKEN, "REWARDLAB_PAUSE_WHEN_DONE": "1"} and signed_in.private[SPACE]
    for name, content in signed_in.repos[SPACE].items():
        assert TOKEN.encode() not in content
        (path := tmp_path / "space" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    assert (tmp_path / "space" / "requirements.txt").read_text().endswith("\nsix\n")

    variables = {"SYSTEM": "spaces", "SPACE_ID": "tester/lab", "SPACE_AUTHOR_NAME": "tester", "CPU_CORES": "2", **OAUTH}
    variables |= {"OPENID_PROVIDER_URL": signed_in.url, **signed_in.variables(tmp_path / "hf"), **settings}
    where = {"python": python_for(tmp_path / "space"), "app": tmp_path / "space" / "app.py"}
    page.on_a_space = True
    page.goto(url := serve(**where, **variables)[0])
    expect(page.get_by_role("link", name="Duplicate this Space")).to_be_visible()
    page.locator("#start").click()
    expect(page.locator("#launch-message")).to_contain_text("after signing in")

    page.context.add_cookies([{"name": "session", "value": session_cookie("tester"), "url": url}])
    expect(page.locator("#account")).to_contain_text("tester operates this Space")
    expect(page.get_by_role("button", name="Sign out (tester)")).to_be_visible()
    page.get_by_role("button", name="More settings").click()
    small = {"steps": 1, "explore_episodes": 50, "warm_start_updates": 2, "eval_episodes": 4, "checkpoint_episodes": 2}
    for name, value in {"model": tiny_model, **small}.items():
        page.locator(f"#setting-{name} input").fill(str(value))
    page.locator("#start").click()
    expect(page.locator("#status")).to_contain_text("Verdict", timeout=120_000)
    expect(page.locator("#status")).to_contain_text("Synced to tester/lab-runs")
    wait_for(lambda: signed_in.space_calls[-1][1] == "pause")

    page.goto(serve(**where, **variables, REWARDLAB_HOME=str(tmp_path / "wiped"), SPACES_ZERO_GPU="true")[0])
    expect(page.locator("#status")).to_contain_text("on doors-v1")
    expect(page.locator("#warnings")).to_contain_text("ZeroGPU")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--hardware", "l4x1"], "add --yes"),
        (["--hardware", "zero-a10g"], "ZeroGPU"),
        (["--hardware", "l4x2"], "Did you mean"),
        (["--env", "missing.py:Env"], "Cannot load"),
        (["--env", "https://example.org:8000"], "only ports 80, 443, 8080"),
        (["--env", "http://localhost:8080"], "cannot reach"),
        (["--pause-when-done"], "--share-token"),
    ],
)
def test_a_deploy_that_is_wrong_or_not_agreed_to_sends_nothing(cli, signed_in, flags, cause):
    assert cause in cli("deploy", "--space", "lab", *flags).refusal
    assert not signed_in.repos


def test_deploying_again_updates_the_space_and_asks_for_agreed_hardware(cli, signed_in):
    cli("deploy", "--space", "lab")
    signed_in.repos[SPACE] |= {"core/rewardlab/gone.py": b"", "notes.md": b""}
    assert cli("deploy", "--space", "lab", "--hardware", "l4x1", "--yes").status == 0
    assert {"core/rewardlab/gone.py", "notes.md"} & signed_in.repos[SPACE].keys() == {"notes.md"}
    assert signed_in.space_calls == [("tester/lab", "hardware", {"flavor": "l4x1", "sleepTimeSeconds": 21_600})]


@pytest.mark.parametrize("trouble", [(402, "Payment required"), (403, "Gradio Spaces need a PRO subscription")])
def test_a_free_account_is_told_that_it_is_the_plan_and_not_the_token(cli, signed_in, trouble):
    signed_in.troubles["repos/create"] = trouble
    said = cli("deploy", "--space", "lab").refusal
    assert trouble[1] in said and "free account" in said and "token" not in said


def test_a_token_that_expires_is_not_given_to_a_space(cli, signed_in):
    signed_in.account["auth"] = {"type": "oauth", "expiresAt": "2100-01-01T00:00:00.000Z"}
    assert "expires" in cli("deploy", "--space", "lab", "--share-token").refusal and not signed_in.repos


def test_a_deploy_asks_before_it_ends_a_run_or_replaces_another_app(cli, signed_in):
    signed_in.add_repo(*SPACE, {"app.py": b"print('mine')"})
    assert "app.py would be replaced" in cli("deploy", "--space", "lab").refusal
    assert cli("deploy", "--space", "lab", "--yes").status == 0
    signed_in.space_stage, commits = "RUNNING", signed_in.commits
    assert "ends any run under way" in cli("deploy", "--space", "lab").refusal
    for state, status in (("running", 2), ("finished", 0)):
        backup = {"0123abcd_night/status.json": json.dumps({"state": state, "heartbeat": time.time()}).encode()}
        signed_in.add_repo("dataset", "tester/lab-runs", backup)
        assert signed_in.commits == commits and (done := cli("deploy", "--space", "lab")).status == status
        assert ("ends night" in done.err) == bool(status)


def test_the_manuals_command_for_a_git_push_covers_every_binary_file():
    patterns = re.search(r"git lfs migrate .*--include='(.*?)'", (ROOT / "docs" / "hub.md").read_text())[1].split(",")
    listed = subprocess.run(["git", "ls-files", "--eol"], cwd=ROOT, capture_output=True, text=True)
    if listed.returncode:
        pytest.skip("this is not a git checkout")
    binary = [line.partition("\t")[2] for line in listed.stdout.splitlines() if line.startswith("i/-text")]
    assert {f"*{Path(name).suffix}" for name in binary} <= set(patterns) and binary
