"""nbharness schema"""

import json

import click


@click.command("schema")
def command() -> None:
    """Print the registry's JSON Schema, for editors."""
    from harness.registry.schema.keys import json_schema

    click.echo(json.dumps(json_schema(), indent=2))
