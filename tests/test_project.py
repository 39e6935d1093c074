import itertools
import re
import shlex
import shutil
import tomllib
import zipfile

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import rewardlab
from rewardlab.hub import packages
from support import ROOT
from support.running import run_apart
from support.tiny import as_flags, tiny_settings

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PINS = dict(re.findall(r"^([\w-]+)==(\S+)", (ROOT / "requirements.txt").read_text(), re.MULTILINE))


def test_requirements_pin_every_dependency_within_its_range():
    extras = {name: list(map(Requirement, PROJECT["optional-dependencies"][name])) for name in packages._ON_A_SPACE}
    assert {name: [each.name for each in needed] for name, needed in extras.items()} == packages._ON_A_SPACE
    declared = itertools.chain(map(Requirement, PROJECT["dependencies"]), *extras.values())
    ranges = {canonicalize_name(each.name): each.specifier for each in declared}
    assert {canonicalize_name(name) for name in PINS} == ranges.keys()
    assert all(version in ranges[canonicalize_name(name)] for name, version in PINS.items())


def test_the_readme_is_a_space_card_for_the_pinned_gradio():
    card = yaml.safe_load((ROOT / "README.md").read_text().split("---")[1])
    assert (card["sdk"], card["sdk_version"], card["app_file"]) == ("gradio", PINS["gradio"], "app.py")
    assert card["hf_oauth"] and card["hf_oauth_scopes"] == ["read-memberships"]


def test_every_public_name_loads():
    assert [getattr(rewardlab, name).__name__ for name in rewardlab.__all__] == rewardlab.__all__
    assert rewardlab.__version__ == PROJECT["version"]


def test_help_loads_no_heavy_library():
    script = "import sys, rewardlab.cli; print(sorted({'torch', 'gradio', 'scipy', 'numpy'} & set(sys.modules)))"
    assert run_apart(program=("-c", script)).stdout.strip() == "[]"


@pytest.mark.long
def test_the_guide_to_environments_leads_from_its_code_to_a_verified_verdict(cli, tiny_model, tmp_path, monkeypatch):
    guide = (ROOT / "docs" / "environments.md").read_text()
    (tmp_path / "guess.py").write_text(re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1])
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("REWARDLAB_HOME")
    smaller = {
        "check": ["--model", tiny_model],
        "train": as_flags(tiny_settings(tiny_model, warm_start="explored", explore_episodes=50)),
    }
    printed = {}
    for line in re.findall(r"^rewardlab (.*)", guide, re.MULTILINE):
        command, *flags = shlex.split(line)
        printed[command] = cli(command, *flags, *smaller.get(command, ()))
    assert {name: each.status for name, each in printed.items()} == {"check": 0, "audit": 0, "train": 0, "verify": 0}
    assert printed["train"].out.startswith("Verdict:") and printed["verify"].out.startswith("Verified: replayed")


def test_a_wheel_holds_every_script_style_and_template(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "core", source / "core", ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    expected = {path.relative_to(source / "core").as_posix() for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    built = run_apart(
        "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, source, program=("-m", "pip", "wheel")
    )
    assert built.returncode == 0, built.stderr
    assert expected <= set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
