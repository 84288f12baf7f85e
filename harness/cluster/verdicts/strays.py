"""Notices objects that appear in a namespace which the notebook's code names, instead of in its own."""

import threading
from collections.abc import Sequence
from functools import partial
from urllib.parse import quote

from harness.cluster.client.api import Api
from harness.cluster.client.discovery import Resource
from harness.cluster.client.kubeconfig import Json
from harness.cluster.client.watch import Watch
from harness.cluster.errors import AccessDenied


class Strays:
    """They are named, and never deleted: nothing proves that they are the notebook's."""

    def __init__(self, api: Api, namespaces: Sequence[str]) -> None:
        self._api, self._namespaces = api, namespaces
        self.watches: list[Watch] = []
        self.blind_spots: list[str] = []  # warnings, about namespaces that could not be watched
        self._old: set[str] = set()
        self._found: list[tuple[Resource, str, str]] = []  # with its namespace and name

    def watch(self, resource: Resource, only_name: str, stopped: threading.Event) -> None:
        for namespace in self._namespaces:
            path = resource.path(quote(namespace, safe=""))
            try:
                self._old.update(item["metadata"]["uid"] for item in self._api.items(path, stopped=stopped))
                watch = Watch(self._api, path, partial(self._on_change, resource, only_name))
                watch.start(stopped)
                self.watches.append(watch)
            except AccessDenied as error:
                self.blind_spots.append(
                    f'its code names the namespace "{namespace}", which could not be checked: {error}'
                )

    def complaint(self) -> str:
        if not self._found:
            return ""
        resource, namespace, name = self._found[0]
        return (
            f'{resource.kind} {name} appeared in the namespace "{namespace}", which its code names, '
            f"and nothing in its own. Set workload.namespace: {namespace}, or pass the namespace as a "
            f"parameter with {{from_env: NBHARNESS_NAMESPACE}}. That {resource.kind} was not deleted"
        )

    def _on_change(self, resource: Resource, only_name: str, item: Json, is_deleted: bool) -> None:
        metadata = item["metadata"]
        if not self._found and metadata["uid"] not in self._old and only_name in ("", metadata["name"]):
            self._found.append((resource, metadata["namespace"], metadata["name"]))
