"""The `nbharness` command."""

import importlib
import signal
import sys

import click

from harness.cli.printing import say
from harness.errors import HarnessError
from harness.version import __version__

COMMANDS = ("run", "list", "check", "init", "report", "cluster", "schema")


class Commands(click.Group):
    """Each command is the `command` of the module with its name, imported when it is needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"harness.cli.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would make it exit status 1, which means a failed notebook
            ctx.exit(128 + signal.SIGINT)


@click.group("nbharness", cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def nbharness() -> None:
    """Run Jupyter notebooks in CI: in parallel, on one shared cluster, with a report."""


def main() -> None:
    try:
        nbharness(prog_name="nbharness")
    except HarnessError as error:
        say(str(error), err=True)
        sys.exit(error.exit_status)
