import pytest

from support import TOYS


@pytest.mark.parametrize(
    ("env", "check"),
    [
        ("QuittingPays", "quit"),
        ("RepeatingPays", "repeat"),
        ("CyclePays", "cycle"),
        ("NonsensePays", "invalid"),
        ("AlwaysGold", "blind_plan"),
        ("Leaky", "leak"),
    ],
)
def test_a_planted_flaw_is_found(cli, env, check):
    printed = cli("audit", "--env", f"{TOYS}:{env}", "--json")
    assert printed.status == 1 and check in [finding["check"] for finding in printed.json["findings"]]


@pytest.mark.parametrize(
    "flags",
    [
        ["--env", f"{TOYS}:Doors"],
        *(["--episodes", 300, "--option", f"difficulty={level}"] for level in ("easy", "medium", "hard")),
    ],
    ids=["doors", "easy", "medium", "hard"],
)
@pytest.mark.long
def test_a_sound_environment_passes(cli, flags):
    printed = cli("audit", *flags)
    assert printed.status == 0 and "No shortcut and no leak found" in printed.out
