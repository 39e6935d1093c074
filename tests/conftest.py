import json
import random
import shutil
from dataclasses import dataclass

import huggingface_hub.constants
import pytest
from hypothesis import settings

import rewardlab
from rewardlab.checks import readiness
from rewardlab.cli import main
from rewardlab.envs import probing, registry
from rewardlab.store.folder import RunFolder
from rewardlab.user_code.pool import close_pools
from support import ROOT
from support.hub import TOKEN, StandInHub
from support.labels import train_labels
from support.servers import Server
from support.tiny import as_flags, save_tiny_model, tiny_settings

pytest_plugins = ["support.tasks"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _solver_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REWARDLAB_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("REWARDLAB_HOME", str(root := tmp_path / "évidence root"))
    return root


@pytest.fixture(autouse=True)
def _seeded_chance():
    """For the environments that ignore their seeds."""
    random.seed(0)


@pytest.fixture(autouse=True)
def _no_workers_left():
    yield
    close_pools()


@pytest.fixture(autouse=True)
def _brief_probes(monkeypatch):
    monkeypatch.setattr(probing, "BUDGET_S", 1.0)
    monkeypatch.setattr(readiness, "BUDGET_S", 1.0)


@dataclass
class Printed:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def refusal(self):
        """The one line of a command that was given bad input."""
        assert (self.status, self.out, self.err.count("\n")) == (2, "", 1), self
        return self.err


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            main(list(map(str, arguments)))
        return Printed(ending.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def train(cli, tiny_model, home):
    """Does a tiny run, and returns its folder and metrics."""

    def run(*flags, **changes):
        printed = cli("train", *as_flags(tiny_settings(tiny_model, **changes)), *flags, "--out", home / "new", "--json")
        assert printed.status == 0, printed.err
        return RunFolder(home / "new"), printed.json

    return run


@pytest.fixture(scope="session")
def original_run(tiny_model, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "tiny"
    with pytest.raises(SystemExit) as ending:
        main(["train", "--out", str(out), *as_flags(tiny_settings(tiny_model))])
    assert ending.value.code == 0
    return RunFolder(out)


@pytest.fixture
def run(original_run, home):
    """A finished tiny run that the test may change."""
    return RunFolder(shutil.copytree(original_run.path, home / "tiny"))


@pytest.fixture
def host(monkeypatch):
    """Serves a web app until the test ends. A port may come up again, so nothing learnt of one is kept."""
    servers = []
    monkeypatch.setattr(registry, "_inferred", {})
    yield lambda app: servers.append(Server(app)) or servers[-1]
    for server in servers:
        server.stop()


@pytest.fixture
def hub():
    with StandInHub() as server:
        yield server
        server.shutdown()


@pytest.fixture
def signed_in(hub, monkeypatch):
    """Points this process's own Hub calls at the stand-in."""
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_XET", True)
    return hub


@pytest.fixture
def stop_at(cli, monkeypatch):
    """Runs a command, and interrupts it as that GRPO step begins."""

    def run(step, *command):
        from rewardlab.experiment import training_run

        real = training_run.train_step

        def interrupted(state, *rest):
            if state.number == step:
                raise KeyboardInterrupt
            return real(state, *rest)

        with monkeypatch.context() as patch:
            patch.setattr(training_run, "train_step", interrupted)
            assert "Stopped" in cli(*command).err

    return run


@pytest.fixture
def old(tmp_path, monkeypatch):
    """Gives a run of the last release by its name, in a working folder with the files that its runs name."""
    monkeypatch.chdir(shutil.copytree(ROOT / "tests" / "released" / "5062756", tmp_path / "old"))
    return lambda name: RunFolder(tmp_path / "old" / "runs" / name)


@pytest.fixture(scope="session")
def original_labelled(tiny_model, tmp_path_factory):
    options = {"slice": "region,size", "instructions": 'Say "a" or {{b}}.'}
    return train_labels(tiny_model, options=options, rival="few-shot", out=tmp_path_factory.mktemp("runs") / "labels")


@pytest.fixture
def labelled(original_labelled, home):
    """A finished run that has learnt two labels, and that the test may change."""
    return rewardlab.load(shutil.copytree(original_labelled.path, home / "labels"))
