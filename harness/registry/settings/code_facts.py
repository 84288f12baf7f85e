"""The fields of the plan that come from a notebook's code: its digest, imports and namespaces."""

from dataclasses import replace
from functools import cache

from harness.model.plan import CellRule, Notebook, Plan
from harness.notebook_file.cells import cells_that_run, code_digest, why_nothing_runs
from harness.registry.code.imports import Imports, imports_of
from harness.registry.code.namespaces import words_of
from harness.registry.code.parameter_flow import is_in_python
from harness.registry.runs.sources import Sources


def with_code_facts(plan: Plan, sources: Sources) -> Plan:
    @cache
    def of_file(path: str, cwd: str, rules: tuple[CellRule, ...]) -> tuple[str, Imports]:
        source = sources.notebook(path)
        if source is None:
            return "", Imports()
        imports = (
            imports_of(cells_that_run(source, rules), plan.root / cwd, plan.root)
            if is_in_python(source)
            else Imports()
        )
        return code_digest(source), imports

    def completed(notebook: Notebook) -> Notebook:
        digest, imports = of_file(notebook.path, notebook.cwd, notebook.cells)
        source = sources.notebook(notebook.path)
        if workload := notebook.workload:
            workload = replace(workload, words=words_of(notebook, source, plan.root))
        return replace(
            notebook,
            nothing_to_run=why_nothing_runs(source, notebook.cells) if source else "",
            code_digest=digest,
            imports=imports.modules,
            library_settings=imports.settings,
            workload=workload,
        )

    return replace(plan, notebooks=tuple(map(completed, plan.notebooks)))
