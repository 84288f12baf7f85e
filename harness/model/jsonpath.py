"""JSONPath as kubectl writes it, for `success` and `failure`."""

import functools
import re
from collections.abc import Callable
from typing import Any

# kubectl writes a key that holds dots as `.a\.b/c`, where the standard has `['a.b/c']`.
_ODD_KEY = re.compile(r"""('[^']*'|"[^"]*")|\.((?:[\w-])*(?:\\\.|/)(?:[\w/-]|\\\.)*)""")


@functools.cache
def compile_path(path: str) -> Callable[[Any], list[Any]]:
    """Return what finds the path's values in an object; raise ValueError with advice for a bad path."""
    import jsonpath

    standard = _ODD_KEY.sub(lambda found: found[1] or f"['{found[2]}']", path).replace("\\.", ".")
    try:
        return jsonpath.compile(f"${standard}").findall
    except jsonpath.JSONPathError as error:
        raise ValueError(
            f'"{{{path}}}" is not a JSONPath: {error.args[0]}. Write one such as {{.status.phase}}'
        ) from None
