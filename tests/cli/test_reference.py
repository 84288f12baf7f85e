"""docs/commands.md names exactly the commands and flags that exist."""

import re

import click

from harness.cli.main import nbharness
from tests.support import REPOSITORY

REFERENCE = (REPOSITORY / "docs/commands.md").read_text()
FIRST_COLUMNS = "\n".join(re.findall(r"^\| (`.*?) \|", REFERENCE, re.MULTILINE))


def commands(group=nbharness, prefix=""):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{name} ")
        else:
            yield prefix + name, command


def test_every_command_is_in_the_reference():
    assert [name for name, _ in commands() if f"`{name}" not in FIRST_COLUMNS] == []


def test_the_reference_has_every_flag_and_no_other():
    options = [one for _, command in commands() for one in command.params if isinstance(one, click.Option)]
    assert set(re.findall(r"`(--?[a-z-]+)", FIRST_COLUMNS)) == {flag for one in options for flag in one.opts}


def test_every_link_in_the_docs_leads_somewhere():
    broken = []
    for page in (
        *REPOSITORY.glob("*.md"),
        *REPOSITORY.glob("docs/*.md"),
        *REPOSITORY.glob("examples/*/*.md"),
    ):
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            headings = (
                re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor and path.exists() else []
            )
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            if not path.exists() or (anchor and anchor not in anchors):
                broken.append((page.name, target, anchor))
    assert broken == []
