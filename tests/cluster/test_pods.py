import pytest

from harness.cluster import pods
from tests.cluster.support import GPU, container, pod


def cpu(amount, name="main", **fields):
    return container(name=name, requests={"cpu": amount}, **fields)


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        (pod("p"), {}),
        (pod("p", cpu("100m"), cpu("200m", "b")), {"cpus": 0.3}),
        (
            pod("p", container(requests={GPU: "2", "memory": "1Ki", "a/b": "1"})),
            {"gpus": 2, "memory": 1024, "a/b": 1},
        ),
        (pod("p", cpu("1"), initContainers=[cpu("3", "i"), cpu("2", "j")]), {"cpus": 3}),
        (
            pod("p", cpu("1"), initContainers=[cpu("1", "s", restartPolicy="Always"), cpu("3", "i")]),
            {"cpus": 4},
        ),
        (
            pod("p", cpu("3"), initContainers=[cpu("3", "i"), cpu("1", "s", restartPolicy="Always")]),
            {"cpus": 4},
        ),
        (pod("p", cpu("1"), overhead={"cpu": "250m"}), {"cpus": 1.25}),
        (pod("p", cpu("1"), resources={"requests": {"cpu": "2"}}), {"cpus": 2}),
    ],
)
def test_requests_are_counted_as_the_scheduler_counts_them(item, expected):
    assert pods.requests(item) == expected


def test_an_evicted_pod_blames_the_eviction_and_not_its_exit():
    killed = {"name": "main", "state": {"terminated": {"exitCode": 137}}}
    status = {"phase": "Failed", "reason": "Evicted", "message": "low on disk", "containerStatuses": [killed]}
    assert pods.problem(pod("p") | {"status": status}).text == "was ended (Evicted): low on disk"
