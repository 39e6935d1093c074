import re
import tomllib

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import rewardlab
from support import ROOT
from support.running import run_apart

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PINS = dict(re.findall(r"^([\w-]+)==(\S+)", (ROOT / "requirements.txt").read_text(), re.MULTILINE))


def test_requirements_pin_every_dependency_within_its_range():
    declared = map(Requirement, PROJECT["dependencies"] + PROJECT["optional-dependencies"]["stellarator"])
    ranges = {canonicalize_name(each.name): each.specifier for each in declared}
    assert {canonicalize_name(name) for name in PINS} == ranges.keys()
    assert all(version in ranges[canonicalize_name(name)] for name, version in PINS.items())


def test_the_readme_is_a_space_card_for_the_pinned_gradio():
    card = yaml.safe_load((ROOT / "README.md").read_text().split("---")[1])
    assert (card["sdk"], card["sdk_version"], card["app_file"]) == ("gradio", PINS["gradio"], "app.py")
    assert card["hf_oauth"]


def test_every_public_name_loads():
    assert [getattr(rewardlab, name).__name__ for name in rewardlab.__all__] == rewardlab.__all__
    assert rewardlab.__version__ == PROJECT["version"]


def test_help_loads_no_heavy_library():
    script = "import sys, rewardlab.cli; print(sorted({'torch', 'gradio', 'scipy', 'numpy'} & set(sys.modules)))"
    assert run_apart(program=("-c", script)).stdout.strip() == "[]"


def test_the_guide_to_environments_holds_one_that_plays_and_passes_the_audit(cli, tmp_path):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs" / "environments.md").read_text(), re.DOTALL)[1]
    (tmp_path / "guess.py").write_text(code)
    env = f"{tmp_path / 'guess.py'}:Guess"
    assert cli("collect", "--env", env, "--policy", "expert", "--json").json["success_rate"] == 1
    assert cli("audit", "--env", env).status == 0
