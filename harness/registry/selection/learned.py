"""Adds to a selection what earlier runs have shown of the files that its notebooks share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from harness.model.footprint import Footprint, described
from harness.model.plan import Notebook
from harness.notebook_file.cells import code_digest
from harness.project.learned import FootprintStore, Remembered, expected, learn, settings_digest
from harness.registry.runs.catalogue import Catalogue
from harness.registry.runs.matrix import Variant


class Knowledge:
    """Of the whole registry. `footprints` has what each notebook is expected to touch."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._remembered = FootprintStore(catalogue.tree.root).load(run.name for run in catalogue.runs)
        self.footprints = {
            name: expected(one.footprint, catalogue.tree.root) for name, one in self._remembered.items()
        }
        self._after: dict[str, Mapping[str, str]] = {}

    def link(self) -> None:
        """Give each run its `after`."""
        runs = [run for run in self._catalogue.runs if not run.target.settings.get("skip")]
        order = (
            [Notebook(run.name, "", depends_on=names) for run, names in _with_names(runs)]
            if self.footprints
            else []
        )
        by_name = {run.name: run for run in runs}
        for name, learned in learn(order, self.footprints).items():
            by_name[name].after = tuple(by_name[other] for other in learned.after)
            self._after[name] = learned.after

    def of_a_pass(self, notebook: Notebook) -> Footprint | None:
        """Its footprint, if that is of a pass with the code and settings that it has now."""
        remembered = self._remembered.get(notebook.name)
        is_current = remembered and remembered.has_passed and self._is_unchanged(notebook, remembered)
        return remembered.footprint if remembered and is_current else None

    def _is_unchanged(self, notebook: Notebook, remembered: Remembered) -> bool:
        source = self._catalogue.sources.notebook(notebook.path)
        code = code_digest(source) if source else ""
        return settings_digest(replace(notebook, code_digest=code)) == remembered.settings

    def applied_to(self, notebooks: Sequence[Notebook]) -> tuple[Notebook, ...]:
        footprints, current = dict(self.footprints), set()
        for notebook in (notebook for notebook in notebooks if notebook.name in self._remembered):
            footprint = self._remembered[notebook.name].footprint
            if footprint.is_watched and not (footprint.import_seconds or footprint.true_imports):
                continue
            if self._is_unchanged(notebook, self._remembered[notebook.name]):
                current.add(notebook.name)
            elif not footprint.is_watched:  # only watching it again could show that it need not be alone
                del footprints[notebook.name]
        learned = learn(notebooks, footprints)
        for name in current:
            seen = footprints[name]
            learned[name] = replace(
                learned[name], imports=seen.import_seconds, true_imports=seen.true_imports
            )
        return tuple(
            replace(one, learned=learned[one.name]) if one.name in learned else one for one in notebooks
        )

    def notes(self, runs: Sequence[Variant], asked: set[Variant]) -> list[str]:
        """Why the runs that were not `asked` for are among them."""
        readers = {
            writer: (run.name, path)
            for run in reversed(runs)
            for writer, path in self._after.get(run.name, {}).items()
        }
        return [
            f"{run.name} runs too, since {readers[run.name][0]} uses {described(readers[run.name][1])}, "
            "which it writes. --no-deps leaves it out"
            for run in runs
            if run not in asked and run.name in readers
        ]


def _with_names(runs: Sequence[Variant]) -> list[tuple[Variant, tuple[str, ...]]]:
    shared = {id(run.depends_on): run.depends_on for run in runs}
    names = {key: tuple(one.name for one in group) for key, group in shared.items()}
    return [(run, names[id(run.depends_on)]) for run in runs]
