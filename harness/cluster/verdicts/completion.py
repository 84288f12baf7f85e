"""`workload.must_complete`: whether the notebook's Jobs, Pods and custom resources ended well."""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from harness import threads
from harness.cluster.client.discovery import Resource, find_resource, namespaced_kinds
from harness.cluster.client.watch import Watch
from harness.cluster.context import ClusterContext, LeaseOwner
from harness.cluster.errors import ApiError
from harness.cluster.lineage import Identity
from harness.cluster.objects import Json
from harness.cluster.other_namespaces import Stray
from harness.cluster.parallel import run_together
from harness.cluster.verdicts import rules
from harness.cluster.verdicts.first_pods import FirstPods
from harness.cluster.verdicts.strays import Strays
from harness.cluster.verdicts.tracking import Tracked, by_default, is_judged_by_owner, is_made_up_for, track
from harness.cluster.verdicts.watchdog import Watchdog
from harness.errors import did_you_mean
from harness.model.plan import MustComplete, Workload
from harness.model.records import Status
from harness.model.verdict import Verdict, warned
from harness.text import one_line, some_of

STOPPED = Verdict(Status.CANCELLED, "stopped while waiting for must_complete")
CATCH_UP_SECONDS = (3, 8, 30)  # the server marks a watch's place 2 s before it ends it
NEW_KINDS_SECONDS = 3.0  # how often to look for a CRD that the notebook has installed
LATE_STATUS_SECONDS = 5  # a notebook may see a log end, and delete its job, before the kubelet has told
MOST_STRAYS = 5
HOW_TO_ALLOW = (
    "If the notebook means that to fail, or to go on running, set workload.must_complete to the resources "
    "that count, or to []"
)


class Completion:
    """Follows the objects of `must_complete` through one attempt.

    `start` comes before the first cell, so that a Job which fails and is then cleaned up still counts.
    From then on a failed object ends the attempt at once. After the last cell, `wait` catches up with the
    server and returns the verdict. `stop` ends the watches.
    """

    def __init__(
        self,
        context: ClusterContext,
        namespace: str,
        workload: Workload,
        is_new: Callable[[Json], bool],
        watchdog: Watchdog,
        strays: Strays,
        why_down: Callable[[Identity], str],
        has_run: Callable[[Identity], bool],
    ) -> None:
        self._context, self._api, self._namespace = context, context.api, namespace
        self._is_stated = workload.must_complete is not None
        self._entries = rules.DEFAULT_ENTRIES if workload.must_complete is None else workload.must_complete
        self._is_new, self._watchdog, self._strays, self._why_down = is_new, watchdog, strays, why_down
        self._has_run = has_run
        self._changed = threading.Condition()
        self._starting = threading.Lock()
        self._stopped = threading.Event()
        self._watches: dict[MustComplete, tuple[Resource, Watch]] = {}
        self._unlisted: set[tuple[str, str]] = set()  # the group and kind of each that we may not list
        self._tracked: dict[tuple[str, MustComplete], Tracked] = {}  # by uid and entry
        self._elsewhere: dict[tuple[str, MustComplete], Tracked] = {}
        self._has_failure = False
        self.overdue: list[Identity] = []  # what it was waiting for when the time ran out

    def start(self, stopped: threading.Event) -> None:
        self.watch(stopped)
        self._strays.start(self._api.server_time())
        if self._entries:
            threads.start(f"new kinds in {self._namespace}", self._look_for_new_kinds)

    def watch(self, stopped: threading.Event, max_age: float = 0) -> list[str]:
        """Start on each entry that the cluster serves by now; return what is wrong with the others."""
        mistakes = []
        with self._starting:
            pending = [entry for entry in dict.fromkeys(self._entries) if entry not in self._watches]
            served = self._context.kinds(max_age, stopped) if pending else []
            for entry in pending:
                name = entry.resource.partition("/")[0]
                if resource := find_resource(namespaced_kinds(served), name):
                    self._start_watch(entry, resource, stopped)
                elif self._is_stated:
                    mistakes.append(f"must_complete: {_why_not_followed(name, served)}")
        if self._stopped.is_set():
            self.stop()
        return mistakes

    def stop(self) -> None:
        self._stopped.set()
        self._strays.stop()
        for _, watch in list(self._watches.values()):
            watch.stop()

    def awaited(self) -> set[str]:
        """The uids of the objects that are still there and have yet to end."""
        with self._changed:
            there = [one for one in self._tracked.values() if not one.is_deleted]
        return {
            one.identity.uid for one in there if not (one.status or one.is_done or is_made_up_for(one, there))
        }

    def stray_remarks(self) -> list[str]:
        """What there is to say of the objects that the notebook seems to have put in another namespace."""
        return [self._remark(stray) for stray in self._own_strays()[:MOST_STRAYS]]

    def wait(self, owner: LeaseOwner, stopped: threading.Event) -> Verdict:
        try:
            if mistakes := self.watch(stopped):
                return Verdict(Status.FAILED, mistakes[0])
            if not self._is_stated:
                servers = FirstPods(self._api, self._namespace, self._is_new, stopped)
                if verdict := servers.wait(owner, self._watchdog.timeout, self.awaited):
                    return self._with_advice(verdict)
            self._catch_up(CATCH_UP_SECONDS, stopped)
            if self._has_made_none() and not stopped.is_set():
                return self._count()
            dropped = [one for one in self._everything() if one.is_deleted and not one.status]
            return self._await(dropped, owner, stopped)
        except ApiError as error:
            return STOPPED if stopped.is_set() else Verdict(Status.ERROR, f"must_complete: {error}")

    def _await(self, dropped: list[Tracked], owner: LeaseOwner, stopped: threading.Event) -> Verdict:
        """`dropped` are the objects that the notebook has deleted unfinished."""
        warnings, uids = [], {one.identity.uid for one in dropped}
        for one in (one for one in dropped if not one.is_managed):
            if why := self._why_down(one.identity):
                return self._failed(f"{one.name} was deleted while it was failing: {why}")
            if self._is_stated or one.identity.kind != "Pod":
                warnings.append(f"must_complete: {one.name} was deleted before it completed")
        is_fresh = True
        while not stopped.is_set():
            verdict = self._judge([one for one in self._everything() if one.identity.uid not in uids], owner)
            if not verdict:
                is_fresh = False
                with self._changed:
                    self._changed.wait(0.2)
            elif verdict.status is not Status.PASSED:
                return warned(verdict, warnings)
            elif is_fresh and self._has_only_cut_short(dropped, stopped):
                advice = "Wait for it first; or, if it need not end, write {resource: NAME, at_least: 0}"
                return self._failed(f"must_complete: {dropped[0].name} was deleted unfinished. {advice}")
            elif is_fresh:
                return warned(self._count(), warnings)
            else:
                self._catch_up((), stopped)  # the watch may not have told of the next object yet
                is_fresh = True
        return STOPPED

    def _has_only_cut_short(self, dropped: list[Tracked], stopped: threading.Event) -> bool:
        """Whether something had to complete, and the notebook has deleted all before anything did."""
        is_required = self._is_stated and any(one.entry.at_least != 0 for one in dropped)
        if not is_required or any(one.status for one in self._everything()):
            return False
        deadline = time.monotonic() + LATE_STATUS_SECONDS
        while not any(self._has_run(one.identity) for one in dropped):
            if time.monotonic() > deadline or stopped.wait(0.2):
                return True
        return False

    def _look_for_new_kinds(self) -> None:
        while not self._stopped.wait(NEW_KINDS_SECONDS):
            with contextlib.suppress(ApiError):  # `wait` tries again, and reports it
                self.watch(self._stopped, max_age=NEW_KINDS_SECONDS)

    def _start_watch(self, entry: MustComplete, resource: Resource, stopped: threading.Event) -> None:
        watch = Watch(self._api, resource.path(self._namespace), partial(self._on_change, entry, resource))
        try:
            watch.start(stopped)
        except ApiError as error:
            if self._is_stated or error.status not in (403, 404):
                raise
            self._unlisted.add((resource.group, resource.kind))  # so what it owns is judged in its place
        else:
            self._watches[entry] = resource, watch
            self._context.other_namespaces.watch(self._api, resource, stopped)

    def _catch_up(self, tries: Sequence[int], stopped: threading.Event) -> None:
        def catch_up(watch: Watch) -> None:
            try:
                watch.catch_up(tries)
            except ApiError as error:
                if error.status != 404 and not self._has_failure:  # 404: the notebook has removed its CRD
                    raise

        jobs = [partial(catch_up, watch) for _, watch in list(self._watches.values())]
        run_together(jobs, lambda: stopped.is_set() or self._has_failure)

    def _own_names(self) -> set[str]:
        with self._changed:
            return {one.identity.name for one in self._tracked.values()}

    def _own_strays(self) -> list[Stray]:
        return [stray for stray in self._strays.of_notebook(self._own_names()) if self._entries_for(stray)]

    def _remark(self, stray: Stray) -> str:
        if stray.namespace == self._namespace:
            return f"{stray} is left from an earlier run. Delete it, or set workload.namespace.clean: true"
        return (
            f"{stray} is taken for this notebook's, and was not deleted. Set workload.namespace: "
            f"{stray.namespace}, or pass the namespace as a parameter with {{from_env: NBHARNESS_NAMESPACE}}"
        )

    def _entries_for(self, stray: Stray) -> list[MustComplete]:
        return [
            entry
            for entry, (resource, _) in list(self._watches.items())
            if resource.key == stray.resource.key and _covers(entry, stray.item)
        ]

    def _everything(self) -> list[Tracked]:
        for stray in self._own_strays():
            for entry in self._entries_for(stray):
                key = stray.item["metadata"]["uid"], entry
                one = self._track(self._elsewhere.get(key), entry, stray.resource, stray.item, False)
                self._elsewhere[key] = self._track(one, entry, stray.resource, stray.item, stray.is_deleted)
        with self._changed:
            return [*self._tracked.values(), *self._elsewhere.values()]

    def _judge(self, everything: list[Tracked], owner: LeaseOwner) -> Verdict | None:
        """Return None while there is something to wait for."""
        there = [one for one in everything if not (one.is_deleted and (one.is_managed or one.is_done))]
        unfinished = [one for one in there if not (one.is_done or is_made_up_for(one, there))]
        for one in unfinished:
            if one.status is Status.FAILED:
                return self._failure_of(one)
            if one.is_deleted:
                return self._failed(f"{one.name} was deleted before it completed")
            if not one.can_end:
                return self._failed(f"{one.name}: {one.why}")
        if not unfinished:
            return Verdict(Status.PASSED)
        failure = next(filter(None, (self._watches[one.entry][1].failure for one in unfinished)), None)
        if self._context.why_lost or failure:
            return Verdict(Status.ERROR, self._context.why_lost or f"must_complete: {failure}")
        if owner.ending and owner.ending.status is Status.TIMEOUT:
            return self._out_of_time(unfinished)
        for one in unfinished:
            if one.why:
                self._watchdog.say(f"{one.name}: {one.why}", one.entry)
        return owner.ending and self._with_advice(owner.ending)

    def _out_of_time(self, unfinished: list[Tracked]) -> Verdict:
        self.overdue = [one.identity for one in unfinished]
        names = some_of(list(dict.fromkeys(one.name for one in unfinished)))
        reason = f"{names} did not complete within the timeout"
        if down := next(filter(None, map(self._why_down, self.overdue)), ""):
            return self._failed(f"{reason}: {down}")  # more time would not have helped
        whys = (f". {one.name}: {why}" for one in unfinished if (why := one.why or one.unmet))
        return self._with_advice(Verdict(Status.TIMEOUT, reason + next(whys, "")))

    def _has_made_none(self) -> bool:
        """Whether resources are stated, one of them is required, and the notebook has made none at all."""
        is_required = self._is_stated and any(entry.at_least != 0 for entry in self._entries)
        return is_required and not self._tracked

    def _count(self) -> Verdict:
        """Counted last, since one object's controller may make those of another entry."""
        with self._changed:
            made = [one.entry for one in self._tracked.values()]
        for entry in self._entries:
            if (count := made.count(entry)) < (entry.at_least or 0):
                what = f"{count or 'no'} {entry.resource}"
                return self._failed(
                    f"must_complete: the notebook made {what}, and at_least is {entry.at_least}"
                )
        if self._has_made_none():
            what = " and no ".join(entry.resource for entry in self._entries)
            advice = "If it need not make any, write {resource: NAME, at_least: 0}"
            return self._failed(f"must_complete: the notebook made no {what}. {advice}")
        doubtful = [str(one) for one in self._strays.doubtful(self._own_names()) if self._entries_for(one)]
        unjudged = f"{some_of(doubtful)} appeared while it ran, and is taken for someone else's"
        return Verdict(warnings=(unjudged,) if doubtful else ())

    def _failure_of(self, one: Tracked) -> Verdict:
        return self._failed(f"{one.name} failed: {one.why}".rstrip(": "))

    def _failed(self, reason: str) -> Verdict:
        return self._with_advice(Verdict(Status.FAILED, reason))

    def _with_advice(self, verdict: Verdict) -> Verdict:
        is_ours = verdict.status in (Status.FAILED, Status.TIMEOUT)
        return warned(verdict, [HOW_TO_ALLOW]) if is_ours and not self._is_stated else verdict

    def _track(
        self, before: Tracked | None, entry: MustComplete, resource: Resource, item: Json, is_deleted: bool
    ) -> Tracked:
        one = track(before, entry, resource, item, is_deleted)
        why, unmet = (one_line(self._api.masker.mask(text)) for text in (one.why, one.unmet))
        return replace(one if self._is_stated else by_default(one, item), why=why, unmet=unmet)

    def _on_change(self, entry: MustComplete, resource: Resource, item: Json, is_deleted: bool) -> None:
        key = item["metadata"]["uid"], entry
        is_left_to_owner = not self._is_stated and is_judged_by_owner(item, rules.KINDS - self._unlisted)
        with self._changed:
            before = self._tracked.get(key)
            if not before and (is_left_to_owner or not _covers(entry, item) or not self._is_new(item)):
                return
            one = self._tracked[key] = self._track(before, entry, resource, item, is_deleted)
            has_failed = one.status is Status.FAILED and not one.is_replaceable
            self._has_failure |= has_failed
            self._changed.notify_all()
        if has_failed and not (before and before.status is Status.FAILED):
            self._watchdog.end(self._failure_of(one), [one.identity])


def _covers(entry: MustComplete, item: Json) -> bool:
    return entry.resource.partition("/")[2] in ("", item["metadata"]["name"])


def _why_not_followed(name: str, served: Sequence[Resource]) -> str:
    if not (resource := find_resource(served, name)):
        known = [one.plural for one in namespaced_kinds(served)]
        advice = did_you_mean(name, known) or " Is its CRD installed?"
        return f'the cluster has no namespaced resource "{name}".{advice}'
    flaw = "cannot be watched" if resource.is_namespaced else "is cluster-scoped"
    return (
        f'"{name}" {flaw}, and only objects in the notebook\'s namespace are followed. '
        "Wait for it in a cell instead, as with kubectl wait"
    )
