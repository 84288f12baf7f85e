"""Printing of text that holds names, paths or a notebook's words."""

import click


def say(text: str, *, err: bool = False) -> None:
    """What this prints can steer neither a terminal nor a CI runner."""
    from harness.report.terminal.console import harmless

    click.echo(harmless(text), err=err)
