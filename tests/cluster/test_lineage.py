from harness.cluster.lineage import family_of, identity_of

JOBSET_NAME = "jobset.sigs.k8s.io/jobset-name"


def made(kind, name, owner=None, second=10, labels=None):
    metadata = {
        "uid": f"{kind}/{name}",
        "name": name,
        "creationTimestamp": f"1970-01-01T00:00:{second:02}Z",
        "ownerReferences": [{"uid": owner}] if owner else [],
        "labels": labels,
    }
    return identity_of(kind, {"metadata": metadata})


def test_a_family_has_the_whole_gang_across_restarts_and_nothing_else():
    gang = [
        made("Job", "leader", "JobSet/train"),
        made("JobSet", "train", "TrainJob/train"),
        made("TrainJob", "train"),
        made("Job", "worker", "JobSet/train"),
        made("Pod", "worker-0", "Job/worker"),
        made("Pod", "before-the-restart", "Job/gone", labels={JOBSET_NAME: "train"}),
    ]
    strangers = [
        made("Pod", "of-an-earlier-namesake", "Job/gone", second=5, labels={JOBSET_NAME: "train"}),
        made("Pod", "of-a-deleted-job", "Job/warm"),
        made("Pod", "bare", labels={"run": "train", "app.kubernetes.io/name": "train"}),
    ]
    assert set(family_of(gang[:1], gang + strangers)) == set(gang)
