"""The `rewardlab` command. Each command imports what it needs when it runs, so that `--help` is instant."""

import codecs
import io
import sys

import typer

from rewardlab.cli import checks, environments, jobs, plans, runs, sharing, sweeps, using
from rewardlab.cli.renting import catch_up_with_jobs
from rewardlab.errors import RewardLabError, describe
from rewardlab.processes import own_process
from rewardlab.redaction import redact_credentials

app = typer.Typer(
    help="Train a language model on an RL task, and show with error bars whether it improved.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _module in (jobs, using, sweeps, runs, environments, plans, checks, sharing):
    app.add_typer(_module.commands)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Bad input of any kind ends with one line and exit status 2."""
    arguments = sys.argv[1:] if arguments is None else arguments
    for stream in (sys.stdout, sys.stderr):  # a pipe on Windows is cp1252, which lacks most letters
        if isinstance(stream, io.TextIOWrapper) and codecs.lookup(stream.encoding).name != "utf-8":
            stream.reconfigure(encoding="utf-8", errors="replace")
    try:
        with own_process():
            catch_up_with_jobs(arguments)
            sys.exit(app(arguments or ["--help"], prog_name="rewardlab", standalone_mode=False) or 0)
    except (typer.Abort, KeyboardInterrupt):
        sys.exit(130)
    except typer.TyperException as error:
        message = " ".join(error.format_message().split())
    except (RewardLabError, OSError) as error:
        message = describe(error)
    finally:
        if pool := sys.modules.get("rewardlab.user_code.pool"):
            pool.close_pools()
    print(f"Error: {redact_credentials(message)}", file=sys.stderr)
    sys.exit(2)
