"""Names the likely cause of a failure, in one line, from the evidence."""

import re
from collections.abc import Iterator

from harness.cluster import pods
from harness.cluster.diagnostics.evidence import Evidence
from harness.cluster.text import last_lines
from harness.cluster.verdicts.rules import outcome
from harness.masking.masker import Masker
from harness.model.records import Status
from harness.text import one_line
from harness.units import format_duration

UNATTENDED_SECONDS = 5  # any controller answers sooner
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_REFUSAL = re.compile(
    r"(?:admission webhook \"[^\"]+\" denied the request|failed calling webhook \""
    r"|ValidatingAdmissionPolicy '[^']+' with binding|violates PodSecurity \"|(?:exceeded|failed) quota: "
    r"|(?:maximum|minimum) \S+ usage per (?:Container|Pod) is)"
    r".*?(?=\", ?\"(?:reason|details|code)\":|', '?\w+'?[:=]|$)",
    re.MULTILINE,
)
_STUCK_EVENTS = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")


def refusal_in(text: str) -> str:
    """Return what a webhook, policy or quota said, also from within an exception's JSON."""
    plain = re.sub(r"\\+(['\"])", r"\1", _COLOUR.sub("", text))
    return min(_REFUSAL.findall(plain), key=len, default="")


def likely_cause(evidence: Evidence, error: str, printed: str, now: float, masker: Masker) -> str:
    """`error` is the notebook's traceback, `printed` its last output, and `now` the server's time."""
    causes = (
        refusal_in(error),
        *_pod_problems(evidence),
        *_refused_controllers(evidence),
        refusal_in(printed),
        *_stuck_pods(evidence),
        *_failed_objects(evidence),
        *_unattended_objects(evidence, now),
        *_unplaced_pods(evidence),
    )
    return one_line(masker.mask(next(filter(None, causes), "")), 500)


def _pod_problems(evidence: Evidence) -> Iterator[str]:
    passed = {(o.kind, o.name) for o in evidence.diagnostics.objects if outcome(o.status)[0] is Status.PASSED}
    troubled = [
        (history.problem, history.troubled_since, record)
        for history, record in evidence.pods
        if history.problem
        # A Job that succeeded on another try has made good its failed pods.
        and not any(
            (o["kind"], o["name"]) in passed for o in history.pod["metadata"].get("ownerReferences", [])
        )
    ]
    for problem, _, record in sorted(troubled, key=lambda each: (each[0].trouble, each[1])):
        if problem.trouble is pods.Trouble.EXITED:
            container = next(c for c in record.containers if c.name == problem.container)
            log = container.previous_log if container.state == "running" else container.log
            yield f"pod {record.name}, {record.problem}: {last_lines(log, 2)}".removesuffix(": ")
        elif problem.trouble is pods.Trouble.IMAGE:
            # A back-off replaces the runtime's own words in the pod's status, but not in its events.
            events = evidence.diagnostics.events
            said = [
                e.message for e in events if e.object == f"Pod/{record.name}" and "to pull image" in e.message
            ]
            why = said[-1].partition('": ')[2] if said else ""
            yield f"pod {record.name} " + (
                f"{problem.text.partition(': ')[0]}: {why}" if why else problem.text
            )
        else:
            yield f"pod {record.name} {problem.text}"


def _refused_controllers(evidence: Evidence) -> Iterator[str]:
    events = evidence.diagnostics.events
    recovered = {event.object: event.time for event in events if event.reason == "SuccessfulCreate"}
    for event in reversed(events):
        if event.type == "Warning" and event.time >= recovered.get(event.object, 0):
            refusal = refusal_in(event.message)
            if refusal or event.reason == "FailedCreate":
                what = refusal or event.message.removeprefix("Error creating: ")
                yield f"{event.object.replace('/', ' ')} cannot create its pods: {what}"


def _stuck_pods(evidence: Evidence) -> Iterator[str]:
    pending = {f"Pod/{pod.name}" for pod in evidence.diagnostics.pods if pod.phase == "Pending"}
    for event in reversed(evidence.diagnostics.events):
        if event.reason in _STUCK_EVENTS and event.object in pending:
            yield f"pod {event.object.removeprefix('Pod/')} cannot start: {event.message}"


def _failed_objects(evidence: Evidence) -> Iterator[str]:
    for record in sorted(evidence.diagnostics.objects, key=lambda record: record.created):
        status, why = outcome(record.status)
        if status is Status.FAILED:
            yield f"{record.kind} {record.name} failed: {why}".rstrip(": ")


def _unattended_objects(evidence: Evidence, now: float) -> Iterator[str]:
    if evidence.pods:
        return
    for record in sorted(evidence.unattended, key=lambda record: record.created):
        name = f"{record.kind} {record.name}"
        events = [e for e in evidence.diagnostics.events if e.object == f"{record.kind}/{record.name}"]
        if warnings := [event for event in events if event.type == "Warning"]:
            yield f"{name}: {warnings[-1].message}"
        elif not events and now - record.created >= UNATTENDED_SECONDS:
            yield (
                f"no controller took up {name}: after {format_duration(round(now - record.created))} "
                "it has no status, events or pods. Is its controller installed and running?"
            )


def _unplaced_pods(evidence: Evidence) -> Iterator[str]:
    for pod in evidence.diagnostics.pods:
        if pod.phase == "Pending" and not pod.node and not pod.deleted:
            yield f"pod {pod.name} is still waiting for a scheduler to place it"
