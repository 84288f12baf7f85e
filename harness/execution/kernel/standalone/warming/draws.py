"""An import may take random numbers, as JAX's does. A notebook that has set a seed then gets other ones."""

from __future__ import annotations

import copy
import ctypes
import random
import sys
from collections.abc import Iterator
from typing import Any

from .journal import Unforkable, namespace_of

MOST_WORDS = 2000
_STATE_BYTES = 4 * 625  # a Mersenne Twister's words, and its position among them


class Draws:
    """Follows the global generators of `random`, NumPy and torch. The first two can be wound on."""

    def __init__(self) -> None:
        self._states = _states()

    def since_last_time(self) -> Iterator[tuple[str, int]]:
        """Each generator that has been used, and how many words of 32 bits it has given."""
        before, self._states = self._states, _states()
        for module, state in before.items():
            if (now := self._states.get(module, state)) != state:
                if module == "torch":
                    raise Unforkable("uses torch's random numbers")
                yield module, _words_between(_as_pythons(state), _as_pythons(now), module)


def draw(module: str, words: int, numpy_random: Any) -> None:
    random.getrandbits(32 * words) if module == "random" else numpy_random.bytes(4 * words)


def _states() -> dict[str, Any]:
    states: dict[str, Any] = {"random": random.getstate()[1]}
    if sample := namespace_of(sys.modules.get("numpy.random")).get("random_sample"):
        bits = sample.__self__._bit_generator
        if type(bits).__name__ != "MT19937":
            raise Unforkable("replaces NumPy's generator")
        # `get_state` would add a tenth to the time of an import.
        states["numpy.random"] = ctypes.string_at(bits.ctypes.state_address, _STATE_BYTES)
    torch = namespace_of(sys.modules.get("torch"))
    if torch and not getattr(torch["__spec__"], "_initializing", False) and "default_generator" in torch:
        state = torch["default_generator"].get_state()
        states["torch"] = ctypes.string_at(state.data_ptr(), state.numel())
    return states


def _as_pythons(state: Any) -> tuple[int, ...]:
    return tuple(memoryview(state).cast("I") if isinstance(state, bytes) else state)


def _words_between(before: tuple[int, ...], after: tuple[int, ...], module: str) -> int:
    generator = copy.copy(random._inst)
    generator.setstate((3, before, None))
    for words in range(1, MOST_WORDS):
        generator.getrandbits(32)
        if generator.getstate()[1] == after:
            return words
    raise Unforkable(f"seeds {module}")
