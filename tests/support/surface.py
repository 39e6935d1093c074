"""What programs can be written against: public names, commands with their flags, and the dashboard's routes."""

import dataclasses
import inspect
from pathlib import Path

import typer

import rewardlab
from rewardlab.cli import app
from rewardlab.ui import dashboard
from rewardlab.ui.access import Access
from rewardlab.ui.sources import Sources


def _parameters(public):
    if dataclasses.is_dataclass(public) or not inspect.isclass(public) or hasattr(public, "model_fields"):
        return list(inspect.signature(public).parameters)
    return sorted(name for name in vars(public) if not name.startswith("_"))


def surface(root: Path):
    commands = typer.main.get_command(app).commands
    routes = dashboard.build(Sources(root), Access("127.0.0.1"), []).get_api_info(all_endpoints=True)["named_endpoints"]
    return {
        "names": {name: _parameters(getattr(rewardlab, name)) for name in rewardlab.__all__},
        "commands": {name: [flag for each in one.params for flag in each.opts] for name, one in commands.items()},
        "routes": {name: [each["component"] for each in route["parameters"]] for name, route in routes.items()},
    }
