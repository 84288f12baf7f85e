"""Every key of notebooks.yaml: what it takes and what it means.

A key's value goes to the field of that name in model/plan.py. Only one that needs more, such as
a path to check or a flag that wins over it, has a line in resolve.py too.
"""

from typing import Any

from harness.errors import did_you_mean
from harness.registry.mistakes import Mistakes
from harness.registry.schema import notebook_values, values, workload_values
from harness.registry.schema.readers import JsonSchema, Key, ListOf, Location, MapOf, Record, read_or_report
from harness.registry.schema.values import Amount, MatrixAxis, Parameter
from harness.registry.schema.yaml_reader import Items, Pairs, Scalar, YamlNode, is_null
from harness.units import parse_quantity

ANCHOR_KEY = "^(x-|[._])"  # a top-level key that only holds anchors

WORKLOAD = Record(
    {
        "pods": Key(Amount(values.whole_number(1)), "How many pods run at once."),
        "cpus": Key(Amount(parse_quantity), "CPUs per pod."),
        "memory": Key(Amount(values.parse_memory), "Memory per pod."),
        "gpus": Key(Amount(values.whole_number(0)), "GPUs (nvidia.com/gpu) per pod."),
        "resources": Key(
            MapOf(Amount(parse_quantity), values.check_extended_resource),
            "Other extended resources per pod.",
        ),
        "manifests": Key(values.LOCATED_TEXTS, "Files or kustomize folders, applied in its namespace first."),
        "must_complete": Key(
            ListOf(workload_values.MUST_COMPLETE, values.words),
            "Resources whose objects must all succeed. Default: all kinds with a built-in rule.",
        ),
        "namespace": Key(
            workload_values.NAMESPACE, "A name, or {name, labels, clean}. Default: a fresh one."
        ),
        "stuck_timeout": Key(workload_values.STUCK_TIMEOUT, "How long a pod may be unable to run; or none."),
        "tolerations": Key(workload_values.TAINT_KEYS, "Keys of the taints that its pods tolerate."),
        "node_selector": Key(workload_values.LABELS, "Labels of the nodes that its pods need."),
    },
    switch=True,
)

_SETTINGS = {
    "tags": Key(values.TAGS, "Words to select by."),
    "scripts": Key(values.FLAG, "A glob takes every script, also with no cell marks; each has its own argv."),
    "parameters": Key(MapOf(Parameter()), "Injected as papermill does. {from_env: NAME} reads a secret."),
    "matrix": Key(MapOf(MatrixAxis()), "Lists of parameter values; one run per combination."),
    "timeout": Key(values.DURATION, "For the whole notebook, not counting the queue: 90, 90s or 1h30m."),
    "cell_timeout": Key(values.DURATION, "For one cell."),
    "cpus": Key(Amount(parse_quantity), "CPUs that the kernel takes."),
    "memory": Key(Amount(values.parse_memory), "Memory that the kernel takes, such as 16Gi."),
    "gpus": Key(Amount(values.parse_kernel_gpus), "GPUs that the kernel takes; a fraction shares one."),
    "workload": Key(WORKLOAD, "It uses the cluster: true, false, or what its pods take."),
    "pod": Key(workload_values.POD, "The kernel runs in a pod: an image, or {image, service_account, ...}."),
    "depends_on": Key(values.LOCATED_TEXTS, "Notebooks that must pass first."),
    "locks": Key(values.NAMES, "Two notebooks that share one of these names never overlap."),
    "retries": Key(values.COUNT, "Further attempts after a failure or timeout."),
    "env": Key(MapOf(values.VariableValue(), values.check_variable_name), "Variables to set."),
    "secrets": Key(values.VARIABLES, "Names of variables whose values are masked in all output."),
    "python": Key(values.LOCATED_TEXT, "The kernel's interpreter."),
    "kernel": Key(values.LOCATED_TEXT, "A kernelspec. It is also looked for in python's environment."),
    "cwd": Key(values.LOCATED_TEXT, "The working folder. Default: the notebook's."),
    "requirements": Key(values.LOCATED_TEXTS, "Packages, or a requirements file, for a private layer."),
    "preload": Key(values.MODULES, "Modules to import ahead, beside those that it is seen to import."),
    "inputs": Key(values.GLOBS, "Globs of the files it uses; relative to cwd, or after a / to the registry."),
    "artifacts": Key(values.GLOBS, "Globs, relative to cwd, of files to keep in the report."),
    "cache": Key(values.FLAG, "false keeps it out of --cache."),
    "services": Key(values.LOCATED_NAMES, "Names of the services that it needs."),
    "setup": Key(values.TEXTS, "Commands run before each attempt. One that fails fails the attempt."),
    "teardown": Key(values.TEXTS, "Commands run after each attempt, however it ended."),
    "allow_errors": Key(values.FLAG, "Go on past cell errors, and pass."),
    "shell_errors": Key(
        notebook_values.SHELL_ERRORS, "What a failed command does to its cell: fail, or warn."
    ),
    "cells": Key(ListOf(notebook_values.CELL_RULE), "Rules that skip cells, expect errors or swap text."),
    "filterwarnings": Key(notebook_values.WARNING_FILTERS, "Filters as python -W takes them."),
    "compare_outputs": Key(notebook_values.COMPARISON, "Outputs must equal those saved in the notebook."),
    "xfail": Key(values.XFAIL_REASON, "Why it is known to fail. It still runs."),
    "skip": Key(values.SKIP_REASON, "A reason not to run it."),
}

_IDENTITY = {
    "path": Key(values.LOCATED_TEXT, "A notebook, a folder or a glob, relative to the registry."),
    "exclude": Key(values.TEXTS, "Globs to leave out."),
    "name": Key(values.NAME, "Unique. An entry without one refines earlier entries for the same file."),
}


def _misplaced_in_entry(key: str) -> str:
    if key in _IDENTITY:
        return " It goes in an entry, under notebooks."
    return " It goes under workload." if key in WORKLOAD.keys else ""


ENTRY = Record(_IDENTITY | _SETTINGS, elsewhere=_misplaced_in_entry)
DEFAULTS = Record(_SETTINGS, elsewhere=_misplaced_in_entry)

KIND = Record(
    {
        "name": Key(values.KIND_NAME, "An existing cluster of this name is reused."),
        "version": Key(values.KUBERNETES_VERSION, "The Kubernetes version."),
        "config": Key(values.LOCATED_TEXT, "A Kind configuration file."),
        "node_image": Key(values.TEXT, "The node image, instead of that of the version."),
        "images": Key(values.WORDS, "Images to load from the local engine."),
        "setup": Key(values.TEXTS, "Commands run on a cluster that the harness created."),
    },
    switch=True,
)

CAPACITY = Record(
    {
        "cpus": Key(values.QUANTITY, "CPUs for all pods together."),
        "memory": Key(values.MEMORY, "Memory for all pods together."),
        "gpus": Key(values.QUANTITY, "GPUs for all pods together."),
    }
)

CLUSTER = Record(
    {
        "kind": Key(KIND, "A Kind cluster that the run creates, or reuses."),
        "context": Key(values.LOCATED_TEXT, "Instead of kind: a context of the user's kubeconfig."),
        "capacity": Key(CAPACITY, "A cap on what the nodes advertise."),
        "logs": Key(values.WORDS, "Namespaces whose pod logs are kept when a notebook fails."),
        "on_failure": Key(values.TEXTS, "Commands run when a notebook fails; their output joins its page."),
    },
    elsewhere=lambda key: " It goes under cluster.kind." if key in KIND.keys else "",
)

SERVICE = Record(
    {
        "run": Key(values.TEXT, "The command, which keeps running."),
        "port": Key(values.PORT, "It is ready when this port accepts on loopback."),
        "cluster": Key(values.FLAG, "false: it does not use the cluster, and so does not bring it up."),
    },
    short_for="run",
    required=("run",),
    build=lambda stated, line: {**stated, "line": line},
)


class _Entries:
    """Each is a path or a mapping. Messages call an entry by its name or its path."""

    def read(self, node: YamlNode, place: Location) -> list[dict[str, Any]]:
        if isinstance(node, Pairs):
            raise ValueError('this takes a list. Start each entry with a dash, as in "- path: a.ipynb"')
        items = node.items if isinstance(node, Items) else [node]
        entries = [_read_entry(item, place.mistakes) for item in items if not is_null(item)]
        return [entry for entry in entries if entry is not None]

    def json_schema(self) -> JsonSchema:
        entry = {**ENTRY.json_schema(), "required": ["path"]}
        return {"type": ["array", "string"], "items": {"anyOf": [{"type": ["string", "null"]}, entry]}}


def _read_entry(node: YamlNode, mistakes: Mistakes) -> dict[str, Any] | None:
    if isinstance(node, Scalar):
        node = Pairs.of("path", node)
    written = node.values if isinstance(node, Pairs) else {}
    titles = (written.get("name"), written.get("path"))
    title = next((title.text for title in titles if isinstance(title, Scalar) and title.text), "An entry")
    if isinstance(node, Pairs) and ("path" not in written or is_null(written["path"])):
        mistakes.add(node.line, f'{title} has no path. Add "path: NOTEBOOK.ipynb"')
    entry: dict[str, Any] | None = read_or_report(ENTRY, node, Location(mistakes, title))
    return entry


def _misplaced_at_top(key: str) -> str:
    if key in _SETTINGS:
        return " It goes under defaults, or in an entry."
    if key in CLUSTER.keys:
        return " It goes under cluster."
    return did_you_mean(key, REGISTRY.keys) or f' If it only holds anchors, call it "x-{key}".'


REGISTRY: Record = Record(
    {
        "notebooks": Key(_Entries(), "Paths, globs and entries, in order."),
        "version": Key(values.FORMAT_VERSION, "The format of this file."),
        "defaults": Key(DEFAULTS, "Settings for every entry."),
        "cluster": Key(CLUSTER, "The one cluster that the run shares."),
        "services": Key(MapOf(SERVICE), "Background commands that notebooks need, by name."),
        "not_secrets": Key(values.VARIABLES, "Variables and parameters that only look like secrets."),
    },
    elsewhere=_misplaced_at_top,
)


def json_schema() -> JsonSchema:
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "nbharness registry",
        **REGISTRY.json_schema(),
        "patternProperties": {ANCHOR_KEY: {}},
        "required": ["notebooks"],
    }
