"""Which objects a namespace holds. Only their metadata is read, so no Secret's data is."""

import logging
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import quote

from harness.cluster.client.api import Api
from harness.cluster.client.discovery import Resource, discover
from harness.cluster.client.kubeconfig import Json
from harness.cluster.errors import ApiError
from harness.cluster.namespaces import PASSING_FINALIZERS
from harness.cluster.parallel import run_together

log = logging.getLogger(__name__)

_ONLY_METADATA = {
    "Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
}
_IN_EVERY_NAMESPACE = {
    "ServiceAccount default",
    "ConfigMap kube-root-ca.crt",
    "ConfigMap istio-ca-root-cert",
    "ConfigMap openshift-service-ca.crt",
}


@dataclass(frozen=True)
class Found:
    resource: Resource
    metadata: Json

    @property
    def uid(self) -> str:
        return str(self.metadata["uid"])

    @property
    def path(self) -> str:
        collection = self.resource.path(self.metadata.get("namespace", ""))
        return f"{collection}/{quote(self.metadata['name'], safe='')}"

    @property
    def is_leaving(self) -> bool:
        return bool(self.metadata.get("deletionTimestamp"))

    @property
    def finalizers(self) -> list[str]:
        """Those that Kubernetes does not remove by itself."""
        return [name for name in self.metadata.get("finalizers") or [] if name not in PASSING_FINALIZERS]

    @property
    def is_top(self) -> bool:
        """Whether someone made it for its own sake, and it would stay by itself."""
        is_derived = self.metadata.get("ownerReferences") or self.resource.kind == "Event"
        return not (is_derived or self.is_leaving or str(self) in _IN_EVERY_NAMESPACE)

    def __str__(self) -> str:
        return f"{self.resource.kind} {self.metadata['name']}"

    def read_again(self, api: Api, stopped: threading.Event) -> "Found | None":
        """Return None once it is gone. By listing, which is the permission that found it."""
        query = {"fieldSelector": f"metadata.name={self.metadata['name']}"}
        listed = api.items(self.path.rpartition("/")[0], query=query, headers=_ONLY_METADATA, stopped=stopped)
        now = (Found(self.resource, item["metadata"]) for item in listed)
        return next((found for found in now if found.uid == self.uid), None)

    def delete(self, api: Api, stopped: threading.Event, **options: object) -> None:
        """This very object, and not a later one of its name."""
        body = {"preconditions": {"uid": self.uid}, "propagationPolicy": "Background", **options}
        try:
            api.call("DELETE", self.path, body, stopped=stopped)
        except ApiError as error:
            if error.status not in (404, 409):
                raise


@dataclass
class Inventory:
    objects: dict[str, Found] = field(default_factory=dict)  # by uid
    listed: set[tuple[str, str]] = field(default_factory=set)  # each group and plural
    unlisted: set[tuple[str, str]] = field(default_factory=set)

    def tops(self) -> list[Found]:
        tops = [found for found in self.objects.values() if found.is_top]
        services = {
            found.metadata["name"] for found in self.objects.values() if found.resource.kind == "Service"
        }
        # A Service's Endpoints go with it, though they name no owner.
        return sorted(
            (
                one
                for one in tops
                if not (one.resource.kind == "Endpoints" and one.metadata["name"] in services)
            ),
            key=str,
        )

    def pods_under(self, tops: Iterable[Found]) -> list[Found]:
        return [one for one in self.going_with(tops) if one.resource.plural == "pods"]

    def going_with(self, tops: Iterable[Found]) -> list[Found]:
        """These, and all that Kubernetes deletes for want of an owner once they are gone."""
        going, size = {top.uid for top in tops}, 0
        while len(going) > size:
            size = len(going)
            for uid, found in self.objects.items():
                makers = {maker["uid"] for maker in found.metadata.get("ownerReferences") or []}
                if makers and makers <= going:
                    going.add(uid)
        return [one for uid, one in self.objects.items() if uid in going]


def take_inventory(api: Api, namespace: str, stopped: threading.Event) -> Inventory:
    inventory = Inventory()

    def read(key: tuple[str, str], resource: Resource) -> None:
        try:
            items = api.items(
                resource.path(namespace), headers=_ONLY_METADATA, retry_seconds=2, stopped=stopped
            )
        except ApiError as error:
            if error.status == 0 or key == ("", "pods"):
                raise
            log.info("cannot list the %s of %s: %s", resource.plural, namespace, error)
            inventory.unlisted.add(key)
        else:
            inventory.listed.add(key)
            inventory.objects.update(
                {item["metadata"]["uid"]: Found(resource, item["metadata"]) for item in items}
            )

    served = [r for r in reversed(discover(api, stopped=stopped)) if r.is_namespaced and r.can_watch]
    preferred = {(resource.group, resource.plural): resource for resource in served}
    if not run_together([partial(read, *pair) for pair in preferred.items()], stopped.is_set):
        raise ApiError(f"stopped while listing what namespace {namespace} holds")
    return inventory
