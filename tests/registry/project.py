"""A folder with notebooks and a registry, and the plans made from it."""

import pytest

from harness.errors import UsageError
from harness.registry.planning import load_plan
from harness.request import read_options
from tests.support import code, write_notebook, write_registry


def parameters(source):
    return code(source, "parameters")


class Project:
    def __init__(self, root):
        self.root = root

    def notebook(self, name, *cells, **metadata):
        return write_notebook(self.root / f"{name}.ipynb", *cells, **metadata)

    def notebooks(self, *names):
        for name in names:
            self.notebook(name)

    def file(self, path, content=""):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(content, encoding="utf-8")

    def registry(self, content):
        return write_registry(self.root, content)

    def plan(self, registry=None, /, **flags):
        if registry is not None:
            self.registry(registry)
        return load_plan(read_options(**flags))

    def listed(self, registry=None, /, **flags):
        """The plan without what comes from the notebooks' code."""
        if registry is not None:
            self.registry(registry)
        return load_plan(read_options(**flags), to_run=False)

    def planned(self, registry=None, /, **flags):
        return {notebook.name: notebook for notebook in self.plan(registry, **flags).notebooks}

    def names(self, registry=None, /, **flags):
        return list(self.planned(registry, **flags))

    def mistakes(self, registry=None, /, **flags):
        with pytest.raises(UsageError) as refusal:
            self.plan(registry, **flags)
        return str(refusal.value).split("\n")

    def mistake(self, registry=None, /, **flags):
        (only,) = self.mistakes(registry, **flags)
        return only
