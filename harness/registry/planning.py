"""From notebooks.yaml and the flags to the frozen plan."""

import shutil
from dataclasses import replace
from pathlib import Path

from harness.errors import UsageError
from harness.model.options import Options
from harness.model.plan import Notebook, Plan
from harness.registry.catalogue import Catalogue, load_catalogue
from harness.registry.cluster_spec import resolve_cluster
from harness.registry.code_facts import with_code_facts
from harness.registry.dependencies import never_started, with_dependencies
from harness.registry.parameters import check_overrides, check_own_parameters, with_secrets
from harness.registry.resolve import Resolver, interpreter
from harness.registry.runs import Variant
from harness.registry.selection.changes import changed_runs
from harness.registry.selection.last_run import recall_statuses
from harness.registry.selection.select import select
from harness.registry.selection.shards import read_durations, take_shard
from harness.text import some_of


def load_plan(options: Options, to_run: bool = True) -> Plan:
    """Raise one UsageError with every mistake, also those in entries that are not selected.

    Only a plan that is `to_run` opens every selected notebook, for the fields that come from its code.
    """
    options = replace(options, parameter={name: with_secrets(v) for name, v in options.parameter.items()})
    catalogue = load_catalogue(options)
    plan = make_plan(catalogue, options)
    catalogue.mistakes.raise_any()
    return with_code_facts(plan, catalogue.sources) if to_run else plan


def make_plan(catalogue: Catalogue, options: Options) -> Plan:
    """Mistakes are added to the catalogue's; the plan is sound only if there are none."""
    tree, sources, mistakes = catalogue.tree, catalogue.sources, catalogue.mistakes
    for target in catalogue.targets:
        check_own_parameters(target, sources, mistakes)
    if options.python and not shutil.which(interpreter(options.python, Path.cwd())):
        mistakes.add(None, f'--python: "{options.python}" is not a program. Give the path of an interpreter')
    chosen = select(catalogue, options)
    needed = with_dependencies(chosen, catalogue.runs)
    check_overrides(options.parameter, needed, sources, mistakes)
    notebooks = _resolve_all(catalogue, set(needed), options)
    cluster = resolve_cluster(catalogue.registry.cluster, options, tree, mistakes)
    plan = Plan(tree.root, catalogue.file, (), cluster)

    warnings = []
    if options.kubernetes_version and not cluster.kind:
        warnings.append("--kubernetes-version is for Kind, and this run uses an existing cluster")
    runs = _share(chosen, catalogue, notebooks, options)
    if options.last_failed:  # after sharding, as each machine remembers its own runs
        runs, remarks = _last_failed(runs, catalogue, plan.state_folder)
        warnings += remarks
    return replace(
        plan,
        notebooks=tuple(notebooks[run] for run in runs),
        may_be_empty=bool(chosen) and not runs,
        warnings=tuple(warnings),
        secrets=tuple(sorted({name for notebook in notebooks.values() for name in notebook.secrets})),
    )


def _resolve_all(catalogue: Catalogue, selected: set[Variant], options: Options) -> dict[Variant, Notebook]:
    """The others are settled too, for their mistakes, but the flags are not meant for them."""
    resolver = Resolver(catalogue.tree, catalogue.sources, catalogue.mistakes, catalogue.registry.services)
    no_flags = Options()
    return {
        run: resolver.resolve(run, options if run in selected else no_flags, catalogue.tags_of(run))
        for run in catalogue.runs
    }


def _share(
    chosen: list[Variant], catalogue: Catalogue, notebooks: dict[Variant, Notebook], options: Options
) -> list[Variant]:
    """Return what --changed-since and --shard leave of the chosen runs, with their dependencies."""
    wanted = set(chosen)
    if options.changed_since is not None:
        try:
            wanted &= changed_runs(catalogue, notebooks, options.changed_since, options.parameter)
        except UsageError as error:
            catalogue.mistakes.add(None, str(error))
    runs = with_dependencies(wanted, catalogue.runs)
    if not options.shard:
        return runs
    durations = read_durations(options.durations, catalogue.mistakes) if options.durations else {}
    shard = take_shard(runs, options.shard, durations)
    return [run for run in runs if run in shard]


def _last_failed(
    runs: list[Variant], catalogue: Catalogue, state_folder: Path
) -> tuple[list[Variant], list[str]]:
    """Return what --last-failed leaves of the runs, with their dependencies; and warnings."""
    statuses = recall_statuses(state_folder)
    if statuses is None:
        return runs, ["--last-failed found no record of an earlier run, so it leaves nothing out"]
    failed = {name for name, status in statuses.items() if not status.is_pass}
    if again := {run for run in runs if run.name in failed} - never_started(runs):
        return with_dependencies(again, catalogue.runs), []
    if unknown := sorted(failed - {run.name for run in catalogue.runs}):
        return [], [
            f"--last-failed leaves out {some_of(unknown, 3)}, which did not pass, as no run has that name. "
            "Repeat the paths and -p flags of that run"
        ]
    return [], []
