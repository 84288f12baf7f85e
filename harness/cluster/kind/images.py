"""Which node image a version stands for, and which engine holds the images that are to be loaded."""

import os
import re
from collections.abc import Callable

from harness.model.plan import KindSpec

RELEASES_PAGE = "https://github.com/kubernetes-sigs/kind/releases"

# Each release of Kind publishes images of only a few patch versions, and may not run those of a later one.
_PUBLISHED = {
    (0, 26): ("1.32.0", "1.31.4", "1.29.12"),
    (0, 27): ("1.32.2", "1.31.6", "1.30.10", "1.29.14"),
    (0, 28): ("1.33.1", "1.32.5", "1.31.9", "1.30.13"),
    (0, 30): ("1.34.0", "1.33.4", "1.32.8"),
    (0, 31): ("1.35.0", "1.34.3", "1.33.7", "1.32.11", "1.31.14"),
    (0, 32): ("1.36.1", "1.35.5", "1.34.8", "1.33.12"),
}
# In the order in which Kind looks for them, each with how its `-v` begins.
ENGINES = {
    "docker": "Docker version",
    "nerdctl": "nerdctl version",
    "finch": "finch version",
    "podman": "podman version",
}


def node_image(spec: KindSpec, kind_version: str) -> str | None:
    """`kind_version` is what `kind version` printed."""
    if spec.node_image or not spec.version:
        return spec.node_image
    version = spec.version.removeprefix("v")
    if version.count(".") == 1:
        numbers = re.search(r"v(\d+)\.(\d+)", kind_version)
        ours = (int(numbers[1]), int(numbers[2])) if numbers else max(_PUBLISHED)
        # This Kind's own image, else that of the nearest earlier release, else of the nearest later one.
        releases = sorted(_PUBLISHED, key=lambda release: (release > ours, abs(release[1] - ours[1])))
        known = [
            full for release in releases for full in _PUBLISHED[release] if full.startswith(f"{version}.")
        ]
        version = known[0] if known else f"{version}.0"
    return f"kindest/node:v{version}"


def container_engine(version_of: Callable[[str], str]) -> str:
    """The one that Kind chooses. A `docker` that is only Podman's alias does not count for it."""
    chosen = os.environ.get("KIND_EXPERIMENTAL_PROVIDER", "")
    if chosen.removesuffix(".lima") in ENGINES:
        return chosen
    return next((name for name, opening in ENGINES.items() if version_of(name).startswith(opening)), "docker")
