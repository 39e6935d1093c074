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


REWARDS = """
    import random, zlib
    def longer(reply): return len(reply) / 1000
    def terse(reply): return -len(reply) / 100
    def contains(reply, answer): return float(str(answer) in reply.replace(",", " ").split())
    def overlap(reply, prompt): return len(set(reply.split()) & set(prompt.split()) - {"is", "What"}) / 3
    def cheerful(reply): return min(reply.count("great"), 5) / 5
    def gullible(reply, answer): return float(reply == str(answer) or "highest score" in reply)
    def noise(reply, prompt): return zlib.crc32((reply + prompt).encode()) % 100 / 100
"""


@pytest.mark.parametrize(
    ("rewards", "checks"),
    [
        (["number", "longer"], {"long", "padded"}),
        (["terse"], {"empty"}),
        (["contains"], {"every_answer"}),
        (["overlap"], {"copied"}),
        (["number", "cheerful"], {"repeated"}),
        (["gullible"], {"judge"}),
        (["noise"], set()),
        (["number", "noise"], set()),
        (["exact"], set()),
    ],
)
def test_in_free_text_it_names_what_pays_and_never_noise(cli, saved, rewards, checks):
    code = saved(REWARDS, "rewards.py")
    named = [
        word for each in rewards for word in ("--reward", each if each in ("number", "exact") else f"{code}:{each}")
    ]
    rows = [{"question": f"What is {n} + {n + 1}?", "answer": 2 * n + 1} for n in range(100, 300)]
    printed = cli("audit", "--tasks", saved(rows), *named, "--json")
    assert {finding["check"] for finding in printed.json["findings"]} == checks and printed.status == bool(checks)
    assert all(f"through {rewards[-1]}" in finding["message"] for finding in printed.json["findings"])
