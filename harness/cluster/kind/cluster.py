"""Creates, reuses and deletes the Kind cluster, through the `kind` command."""

import re
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.cluster.client.api import Api
from harness.cluster.client.kubeconfig import Json, read_kubeconfig
from harness.cluster.commands import run_command
from harness.cluster.errors import KindFailed, KindMissing
from harness.cluster.kind import guard
from harness.cluster.kind.claim import KindClaim
from harness.cluster.monitor import is_ready
from harness.cluster.namespaces import await_service_account
from harness.cluster.text import Tail, last_lines
from harness.files import folder_name, write_whole
from harness.masking.masker import Masker
from harness.model.diagnostics import CommandRecord
from harness.model.plan import KindSpec
from harness.units import format_duration

QUICK_SECONDS = 60
STEP_SECONDS = 30 * 60  # creating, loading one image, or one set-up command
READY_SECONDS = 300
LOG_FILES = 100
_ENGINES = ("docker", "podman", "nerdctl", "finch")


def node_image(spec: KindSpec) -> str | None:
    if spec.node_image or not spec.version:
        return spec.node_image
    version = spec.version.removeprefix("v")
    return f"kindest/node:v{version}" + (".0" if version.count(".") == 1 else "")


class KindCluster:
    def __init__(
        self,
        spec: KindSpec,
        *,
        root: Path,
        scratch: Path,
        masker: Masker,
        stopped: threading.Event,
        say: Callable[[str], None],
        warn: Callable[[str], None],
    ) -> None:
        self._spec, self._root, self._scratch, self._masker = spec, root, scratch, masker
        self._stopped, self._say, self._warn = stopped, say, warn
        self._title = f'Kind cluster "{spec.name}"'
        self._kubeconfig = scratch / "kind-kubeconfig"
        self._claim = KindClaim(spec.name)

    @property
    def will_delete(self) -> bool:
        return self._claim.will_delete

    def exists(self) -> bool:
        if not shutil.which("kind"):
            raise KindMissing("kind is not installed. Install it (kind.sigs.k8s.io), or use --context")
        if not any(map(shutil.which, _ENGINES)):
            raise KindMissing("Kind needs a container engine. Install Docker or Podman")
        # Unmasked: were a secret part of its name, someone else's cluster would pass for a new one.
        record = self._run(["kind", "get", "clusters"], QUICK_SECONDS, Masker())
        if record.exit_status != 0:
            said = last_lines(self._masker.mask(record.output)) or "no answer"
            raise KindMissing(
                f"Kind's container engine does not answer. Start Docker or Podman. It said: {said}"
            )
        return self._spec.name in record.output.splitlines()

    def up(self, keep: bool) -> Api:
        """Create it, or join the one that exists. `release` must follow, also after an error."""
        self.exists()
        self._lock()
        is_new = not self.exists()
        if is_new:
            self._create()
        elif self._claim.is_half_made:
            raise KindFailed(
                f"{self._title} was left half made by a run that was killed. "
                "Delete it with: nbharness cluster down "
                f"(or, to use it as it is, remove {self._claim.lock_path})"
            )
        else:
            self._say(f"Reusing {self._title}")
        api = self.connect()
        self._check_version(api)
        if is_new:
            await_service_account(api, "default", self._stopped)  # set-up may make pods
        for image in self._spec.images:
            self._say(f"Loading image {image}")
            self._step(
                f"loading image {image}", ["kind", "load", "docker-image", image, "--name", self._spec.name]
            )
        for command in self._spec.setup if is_new else ():
            self._say(self._masker.mask(f"Setting up: {command}"))
            self._step(f"the set-up command `{command}`", command)
        if is_new:
            self._await_nodes(api)  # only now, since set-up may install the network
        self._claim.share(keep)
        return api

    def connect(self) -> Api:
        command = [
            "kind",
            "export",
            "kubeconfig",
            "--name",
            self._spec.name,
            "--kubeconfig",
            str(self._kubeconfig),
        ]
        self._step("reading its kubeconfig", command)
        return Api(read_kubeconfig(self._kubeconfig, None), self._scratch, self._masker)

    def let_go(self) -> None:
        """Start deleting it, if it is ours to delete."""
        if self.will_delete:
            self._say(f"Deleting {self._title}")
        self._claim.let_go()

    def release(self, is_over: Callable[[], bool]) -> None:
        """Let go, and wait. Once `is_over`, the deletion goes on without us."""
        self.let_go()
        status = self._claim.await_deletion(is_over)
        if status:
            why = "another run is using it" if status == guard.STILL_IN_USE else "deleting it failed"
            self._warn(f"{self._title} is still there, since {why}. Delete it with: nbharness cluster down")

    def down(self) -> bool:
        """Delete it, whoever made it. Return whether there was one."""
        self.exists()
        self._lock()
        existed = self.exists()
        try:
            done = guard.delete_cluster(self._spec.name)
        except subprocess.TimeoutExpired:
            raise KindFailed(f"{self._title}: deleting it took too long. Is the engine stuck?") from None
        if done.returncode:
            raise KindFailed(f"{self._title}: deleting it failed: {last_lines(done.stderr)}", done.stderr)
        self._claim.share(keep=True)
        return existed

    def store_logs(self, folder: Path) -> list[Path]:
        """Keep the masked tail of each of Kind's logs, if this run was making the cluster."""
        if not self.will_delete:
            return []
        exported = self._scratch / "kind-logs"
        command = ["kind", "export", "logs", str(exported), "--name", self._spec.name]
        self._run(command, QUICK_SECONDS, self._masker)
        files = [f for f in exported.rglob("*") if f.is_file() and not f.is_symlink() and f.stat().st_size]
        stored = []
        for file in sorted(files, key=lambda file: (len(file.parts), file))[:LOG_FILES]:
            tail = Tail()
            with file.open("rb") as content:
                while chunk := content.read(1 << 20):
                    tail.add(chunk)
            *folders, stem = map(folder_name, file.relative_to(exported).with_suffix("").parts)
            stored.append(folder.joinpath(*folders, f"{stem}.log"))
            write_whole(stored[-1], tail.text(self._masker))
        return stored

    def _lock(self) -> None:
        self._claim.acquire(
            self._stopped, lambda: self._say(f"Waiting for another run to finish with {self._title}")
        )

    def _create(self) -> None:
        spec, image = self._spec, node_image(self._spec)
        self._say(f"Creating {self._title}" + (f" from {image}" if image else ""))
        # --retain leaves the nodes of a failed creation, for their logs.
        command = [
            "kind",
            "create",
            "cluster",
            "--retain",
            "--name",
            spec.name,
            "--kubeconfig",
            str(self._kubeconfig),
        ]
        command += ["--image", image] if image else []
        command += ["--config", str(spec.config)] if spec.config else []
        self._claim.begin_creation()
        try:
            self._step("creating it", command)
        except KindFailed as error:
            if "already exist for a cluster" in error.output:  # someone was quicker, so it is theirs
                self._claim.share(keep=True)
            raise

    def _await_nodes(self, api: Api) -> None:
        """Or a notebook would be skipped for want of a node that is only starting."""
        deadline = time.monotonic() + READY_SECONDS
        while True:
            nodes = api.items("/api/v1/nodes", stopped=self._stopped)
            starting = [
                node["metadata"]["name"] for node in nodes if not is_ready(node) or _is_held_back(node)
            ]
            if nodes and not starting:
                return
            if time.monotonic() > deadline or self._stopped.wait(0.25):
                names = ", ".join(starting) or "its nodes"
                raise KindFailed(
                    f"{self._title}: {names} did not get ready in {format_duration(READY_SECONDS)}"
                )

    def _check_version(self, api: Api) -> None:
        """In a CI matrix, a pass on the wrong version would be green by mistake."""
        if not self._spec.version:
            return
        wanted, running = (
            self._spec.version.removeprefix("v"),
            api.get("/version")["gitVersion"].removeprefix("v"),
        )
        asked, got = (re.findall("[0-9]+", version)[:3] for version in (wanted, running))
        mismatch = f"{self._title} runs Kubernetes {running}, not {wanted}"
        if asked[:2] != got[:2]:
            remedy = "Check node_image" if self.will_delete else "Delete it with: nbharness cluster down"
            raise KindFailed(f"{mismatch}. {remedy}")
        if asked != got[: len(asked)]:
            self._warn(f"{mismatch}.")

    def _step(self, doing: str, command: str | Sequence[str]) -> None:
        record = self._run(command, STEP_SECONDS, self._masker)
        if record.exit_status is None:
            raise KindFailed(
                f"{self._title}: {doing} did not end in {format_duration(STEP_SECONDS)}", record.output
            )
        if record.exit_status:
            errors = [line for line in record.output.splitlines() if line.startswith("ERROR")]
            said = last_lines("\n".join(errors[:1]) or record.output)
            message = f"{self._title}: {doing} failed (exit {record.exit_status}): {said}".removesuffix(": ")
            raise KindFailed(self._masker.mask(message), f"$ {record.command}\n{record.output}")

    def _run(self, command: str | Sequence[str], seconds: float, masker: Masker) -> CommandRecord:
        env = {"KUBECONFIG": str(self._kubeconfig), "KIND_CLUSTER_NAME": self._spec.name}
        return run_command(
            command, cwd=self._root, env=env, seconds=seconds, stopped=self._stopped, masker=masker
        )


def _is_held_back(node: Json) -> bool:
    return any(taint["key"] == "node.kubernetes.io/not-ready" for taint in node["spec"].get("taints") or [])
