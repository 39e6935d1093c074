import time
import urllib.error
import urllib.request
from types import SimpleNamespace

import pytest
from gradio_client import Client
from playwright.sync_api import expect

from rewardlab.ui.access import Access
from support import TOYS
from support.pages import fill, open_tab, pick, press, upload

SPACE = {"SPACE_ID": "owner/lab", "SPACE_AUTHOR_NAME": "Owner", "REWARDLAB_OPERATORS": "friend, helper"}


def request(user=None, expires_in=60, host="localhost", roles=()):
    orgs = [{"preferred_username": org, "roleInOrg": role} for org, role in dict(roles).items()]
    profile = {"preferred_username": user, "orgs": orgs}
    session = {"oauth_info": {"userinfo": profile, "expires_at": time.time() + expires_in}}
    return SimpleNamespace(
        cookies={}, scope={"session": session}, session=session if user else {}, url=SimpleNamespace(hostname=host)
    )


@pytest.mark.parametrize(
    ("variables", "asking", "allowed"),
    [
        ({}, {}, True),
        ({}, {"host": "rebound.example"}, False),
        ({"GRADIO_SERVER_NAME": "0.0.0.0"}, {}, False),
        ({"GRADIO_SERVER_NAME": "0.0.0.0", "REWARDLAB_PASSWORD": "x"}, {}, False),
        (SPACE, {}, False),
        (SPACE, {"user": "stranger"}, False),
        (SPACE, {"user": "owner"}, True),
        (SPACE, {"user": "Helper"}, True),
        (SPACE, {"user": "member", "roles": {"Owner": "write"}}, True),
        (SPACE, {"user": "member", "roles": {"Owner": "read", "other": "admin"}}, False),
        (SPACE, {"user": "owner", "expires_in": -1}, False),
    ],
)
def test_who_may_control_the_dashboard(monkeypatch, variables, asking, allowed):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert (Access.from_environment().refusal(request(**asking)) is None) == allowed


def called(client, handler, **by_label):
    """What a button's handler answers a program that calls it as the page does."""
    event = next(each for each in client.config["dependencies"] if each["api_name"] == handler)
    fields = {each["id"]: each["props"] for each in client.config["components"]}
    values = [by_label.get(fields[at].get("label"), fields[at].get("value", "")) for at in event["inputs"]]
    return str(client.predict(*values, fn_index=event["id"]))


@pytest.mark.long
def test_a_visitor_to_a_space_can_read_but_not_spend_change_or_name_code(serve, run, home, hub, tmp_path):
    oauth = dict.fromkeys(["OAUTH_CLIENT_ID", "OAUTH_CLIENT_SECRET", "OAUTH_SCOPES"], "x")
    url, _ = serve(SYSTEM="spaces", OPENID_PROVIDER_URL=hub.url, **SPACE, **oauth, **hub.variables(tmp_path / "hf"))
    client = Client(url, verbose=False, token=False, analytics_enabled=False)
    for handler in ("press", "stop", "open_and_show", "resume", "again", "delete", "push", "watch", "lend", "test"):
        assert "may do that, after signing in" in called(client, handler, Run="tiny"), handler
    assert "Unknown environment" in called(client, "begin", Environment=f"{TOYS}:Doors")
    assert "diphoton: no data" in called(client, "begin")
    assert "Found no plan" in called(client, "play_plan")
    assert "no longer there" in called(client, "download", Run="../..")
    assert "Choose a log" in called(client, "compare", Before=str(TOYS), After=f"file:{TOYS}")
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.urlopen(f"{url}/gradio_api/file={TOYS}")
    assert [path.name for path in home.iterdir()] == ["tiny"] and not hub.repos


@pytest.mark.long
def test_with_a_password_visitors_read_and_an_operator_signs_in_and_out(serve, page, run, hub, tmp_path):
    page.goto(url := serve(REWARDLAB_PASSWORD="sésame", **hub.variables(tmp_path / "hf"))[0])
    page.get_by_role("tab", name="Charts").click()
    expect(page.locator("#charts .js-plotly-plot").first).to_be_visible()
    page.get_by_role("tab", name="Train").click()
    page.get_by_label("A task file").check()
    upload(page, "Upload a reward", TOYS)
    expect(page.locator("#upload-message")).to_contain_text("signing in with the password")
    page.locator("#setting-tasks input").fill(str(TOYS))
    page.keyboard.press("Enter")
    expect(page.locator("#readiness")).to_contain_text("Sign in as an operator")
    assert list(run.path.parent.iterdir()) == [run.path]
    page.get_by_role("tab", name="Runs").click()
    resume, message = page.get_by_role("button", name="Resume", exact=True), page.locator("#runs-message")
    resume.click()
    expect(message).to_contain_text("signing in with the password")
    for password, answer in (("guess", "Wrong password"), ("sésame", "Signed in")):
        page.locator("#account input").fill(password)
        page.get_by_role("button", name="Sign in").click()
        expect(page.locator("#account")).to_contain_text(answer)
    expect(message.locator("p")).to_be_hidden()
    resume.click()
    expect(message).to_contain_text("only a stopped or failed run")

    pick(page, "#resume-on", "t4-small: 16 GB GPU")
    press(page, "Run again")
    expect(message).to_contain_text("at most $0.80")
    cookies = page.context.cookies()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("button", name="Sign in")).to_be_visible()
    page.context.add_cookies(cookies)
    press(page, "Confirm: at most $0.80")
    expect(message).to_contain_text("signing in with the password")
    assert not hub.jobs
    program = Client(url, auth=("anyone", "sésame"), verbose=False, token=False, analytics_enabled=False)
    assert "only a stopped or failed run" in called(program, "resume", Run="tiny")


@pytest.mark.long
def test_signing_out_clears_pasted_tokens_and_secret_options(serve, page, run):
    page.goto(serve(REWARDLAB_PASSWORD="sesame")[0])
    page.locator("#account input").fill("sesame")
    press(page, "Sign in")
    expect(page.locator("#account")).to_contain_text("Signed in")
    fill(page, "Options", "difficulty=easy\napi_key=made-up-1357")
    secrets = {"Results": ["Write token"], "Runs": ["Token", "Secret options"]}
    for tab, labels in secrets.items():
        open_tab(page, tab)
        for label in labels:
            fill(page, label, "made-up-2468")
    press(page, "Sign out")
    for tab, labels in secrets.items():
        open_tab(page, tab)
        for label in labels:
            expect(page.get_by_label(label).locator("visible=true").first).to_have_value("")
    open_tab(page, "Train")
    expect(page.locator("#setting-options textarea")).to_have_value("difficulty=easy")
