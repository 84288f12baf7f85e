"""Replaces secrets with ***, in whole texts, in data and in streams."""

import re
import threading
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from harness.masking.forms import written_forms

MASK = "***"
SHORTEST_SECRET = 4  # masking "1" or "no" would wreck all output, and the gaps would give the value away

_TELLING_TAIL = 8
_TOKEN = re.compile(r"[\w+=.-][\w+/=.-]*")
_TOKEN_OPENING = 32  # this much of a token is masked even without the rest, as tables cut long values short
_MOST_HELD_FILLER = 4096

# What may stand between a secret's characters: line breaks with their indentation, colour codes (both
# also as JSON and repr escape them), and the NULs of UTF-16. Each choice starts with a literal, for speed.
_FILLER = re.compile(
    r"\n[ \t]*|\r|\x00\x00*|\x1b\[[0-9;:]{0,40}[mK]|\\(?:n[ \t]*|r|(?:u001b|x1b)\[[0-9;:]{0,40}[mK])"
)
_UNFINISHED_FILLER = re.compile(r"(?:\x1b|\\u001b|\\x1b)(?:\[[0-9;:]{0,40})?\Z|\\(?:u|u0|u00|u001|x|x1)?\Z")

_Span = tuple[int, int]


def too_short_to_mask(value: str) -> bool:
    return 0 < len(value.strip()) < SHORTEST_SECRET


class Masker:
    def __init__(self, values: Iterable[str] = ()) -> None:
        self._adding = threading.Lock()
        self._values: tuple[str, ...] = ()
        self._forms = _Forms({})
        for value in values:
            self.add(value)

    @property
    def values(self) -> tuple[str, ...]:
        return self._values

    def add(self, value: str) -> None:
        """Mask this too from now on, also in streams that are already open."""
        secret = value.strip()
        with self._adding:
            if len(secret) >= SHORTEST_SECRET and value not in self._values:
                self._forms = self._forms.including(secret)  # replaced whole, so readers need no lock
                self._values += (value,)

    def mask(self, text: str) -> str:
        if not self._values:
            return text
        return _replace(text, self._forms.find(_Text(text)))

    def mask_data(self, data: Any) -> Any:
        """Return a masked deep copy of JSON-like data."""
        if isinstance(data, str):
            return self.mask(data)
        if isinstance(data, Mapping):
            return {self.mask_data(key): self.mask_data(value) for key, value in data.items()}
        if isinstance(data, list | tuple):
            items = [self.mask_data(item) for item in data]
            return items if isinstance(data, list) else tuple(items)
        if self._values and type(data) in (int, float) and str(data) in self._values:
            return MASK
        return data

    def stream(self) -> "MaskedStream":
        return MaskedStream(self)


class MaskedStream:
    """Masks a text that arrives in pieces. `found` says whether it has masked anything."""

    def __init__(self, masker: Masker) -> None:
        self.found = False
        self._masker = masker
        self._held = ""
        self._already_masked = 0  # how much of the held text is the end of a secret that was replaced

    def feed(self, text: str) -> str:
        """Return what is now safe to write: all but a tail that could begin a secret."""
        forms = self._masker._forms
        if not forms.longest:
            return text
        pending = _Text(self._held + text)
        end = forms.unfinished_from(pending)
        ready = self._release(pending.raw, forms.find(pending), end)
        if len(self._held) > _MOST_HELD_FILLER + 32 * forms.longest:
            ready += self.flush()
        return ready

    def flush(self) -> str:
        """Return the tail, masked if it is telling: the writer may have been killed inside a secret."""
        held = _Text(self._held)
        spans = self._masker._forms.find(held)
        if self._masker._forms.is_telling(held.bare):
            spans.append((0, len(held.raw.rstrip("\r\n"))))
        return self._release(held.raw, spans, len(held.raw))

    def _release(self, text: str, spans: list[_Span], end: int) -> str:
        continued = [(0, self._already_masked)] if self._already_masked else []
        spans = [span for span in spans if span[0] < end] + continued
        self.found |= bool(spans)
        self._held = text[end:]
        self._already_masked = max([0, *(stop - end for _, stop in spans)])
        ready = _replace(text[:end], spans)
        return ready.removeprefix(MASK) if continued else ready


class _Text:
    """A text, and the same without filler."""

    def __init__(self, raw: str) -> None:
        self.raw = raw
        self.bare = _FILLER.sub("", raw)
        # A secret's first characters can pass for the end of filler, as "n" does after a backslash.
        self.may_hide = "\\" in raw or "\x1b" in raw
        self._gaps: list[int] = []
        self._removed = [0]

    def raw_position(self, bare_position: int) -> int:
        if not self._gaps and len(self.bare) < len(self.raw):
            for filler in _FILLER.finditer(self.raw):
                self._gaps.append(filler.start() - self._removed[-1])
                self._removed.append(self._removed[-1] + len(filler[0]))
        return bare_position + self._removed[bisect_right(self._gaps, bare_position)]


class _Forms:
    """Finds the written forms of secrets, with `str.find`: far faster than one regular expression."""

    def __init__(self, needles: Mapping[str, str]) -> None:
        self._needles = needles  # each form, and the opening of it that counts as a find
        self._openings = {form[:length] for form in needles for length in range(1, min(len(form), 8))}
        self.longest = max(map(len, needles), default=0)

    def including(self, secret: str) -> "_Forms":
        forms = written_forms(secret)
        forms |= {_FILLER.sub("", form) for form in forms}
        needles = {form: form for form in forms if len(form) >= SHORTEST_SECRET} | dict(self._needles)
        if _TOKEN.fullmatch(secret):
            needles[secret] = secret[:_TOKEN_OPENING]
        return _Forms(needles)

    def find(self, text: _Text) -> list[_Span]:
        spans = [
            (text.raw_position(start), text.raw_position(end - 1) + 1) for start, end in self._in(text.bare)
        ]
        return [*spans, *self._in(text.raw)] if text.may_hide else spans

    def unfinished_from(self, text: _Text) -> int:
        """Return where a form begins that the text's end cuts off; else the text's length."""
        starts = [self._cut_off(text.raw) if text.may_hide else len(text.raw)]
        readings = [text.bare]
        if text.may_hide and (filler := _UNFINISHED_FILLER.search(text.raw[-64:])):
            readings.append(text.bare.removesuffix(filler[0]))
        for bare in readings:
            if (start := self._cut_off(bare)) < len(bare):
                starts.append(text.raw_position(start))
        return min(starts)

    def is_telling(self, tail: str) -> bool:
        return len(tail) >= _TELLING_TAIL or (
            len(tail) >= SHORTEST_SECRET
            and any(form.startswith(tail) and len(form) <= 2 * len(tail) for form in self._needles)
        )

    def _in(self, text: str) -> Iterator[_Span]:
        for form, needle in self._needles.items():
            start = text.find(needle)
            while start >= 0:
                length = len(form) if text.startswith(form, start) else len(needle)
                while length < len(form) and text.startswith(form[length], start + length):
                    length += 1
                yield start, start + length
                start = text.find(needle, start + 1)

    def _cut_off(self, text: str) -> int:
        size = len(text)
        earliest = next((at for at in range(max(0, size - 7), size) if text[at:] in self._openings), size)
        for form in self._needles:
            start = text.find(form[:8], max(0, size - len(form) + 1))
            while 0 <= start < earliest:
                if form.startswith(text[start:]):
                    earliest = start
                start = text.find(form[:8], start + 1)
        return earliest


def _replace(text: str, spans: list[_Span]) -> str:
    """Spans that overlap become one mask."""
    pieces = []
    done = 0
    for start, end in sorted(spans):
        if start >= done:
            pieces += [text[done:start], MASK]
        done = max(done, end)
    return "".join(pieces) + text[done:]
