"""Finds the API server's refusal of a request in a traceback, an event or what kubectl printed."""

import re

from harness.text import strip_ansi

# These name what refused, so they are preferred to the whole message that holds them.
_ADMISSION = re.compile(
    r"(?:admission webhook \"[^\"]+\" denied the request|failed calling webhook \""
    r"|ValidatingAdmissionPolicy '[^']+' with binding|violates PodSecurity \"|(?:exceeded|failed) quota: "
    r"|(?:maximum|minimum) \S+ usage per (?:Container|Pod) is)"
    r".*?(?=\", ?\"(?:reason|details|code)\":|', '?\w+'?[:=]|$)",
    re.MULTILINE,
)
# A Status object, as JSON or as Python prints it. A missing object is often asked for on purpose.
_STATUS = re.compile(
    r"""["']status["']: ?["']Failure["'], ?["']message["']: ?["'](.{1,8000}?)["'], ?"""
    r"""["']reason["']: ?["'](?:Invalid|Forbidden|BadRequest|AlreadyExists)["']"""
)
# At the start of a line, or of the message of an exception that passes it on.
_KUBECTL = re.compile(
    r"(?:^|: )(?:Error from server \((?:Invalid|Forbidden|BadRequest)\): (.+)"
    r"|The (\w+ \".*?\" is invalid:.*(?:\n\* .*)*)"
    r"|error: failed to create [\w ]+?:? (\S+ (?:\".*?\" )?is (?:invalid|forbidden):.*))",
    re.MULTILINE,
)


def refusal_in(text: str) -> str:
    """A traceback holds the whole chain of exceptions, so an SDK's wrapper does not hide the refusal."""
    plain = re.sub(r"\\+(['\"])", r"\1", strip_ansi(text))
    messages = [*_STATUS.findall(plain), *("".join(parts) for parts in _KUBECTL.findall(plain))]
    found: str = min(_ADMISSION.findall(plain), key=len, default="") or next(reversed(messages), "")
    # Go's JSON escapes <, > and &.
    return re.sub(r"\\+u(00(?:3c|3e|26))", lambda match: chr(int(match[1], 16)), found)
