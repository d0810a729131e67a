"""Kinds that need care of their own."""

import base64
import json

import redis

from support import consistently, eventually, stored_text

PASSWORD = "hunter2-hunter2"


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def test_a_secrets_data_reaches_the_handler_and_nothing_else(fleet, kube, namespace, redis_server):
    secrets = kube.kind("v1", "Secret", namespace)
    fleet.write(
        """
        import base64
        import oarlock
        from calllog import logged

        @oarlock.on.update("secrets", backoff=600)
        @logged("diff", "old")
        def rotate(body, **_):
            raise ValueError(f"cannot use {base64.b64decode(body['data']['password'])} or {body['data']}")
        """
    )
    fleet.run(redis=redis_server.url, verbose=True)
    data = {"user": encoded("admin-admin"), "password": encoded(f"old-{PASSWORD}")}
    applied = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps({"data": data})}
    secrets.create("db", data=data, annotations=applied)
    secrets.wait_for_state("db", "Ready")
    secrets.patch("db", {"data": {"password": encoded(PASSWORD)}})
    secrets.wait_for_state("db", "Retrying")

    [call] = fleet.calls("rotate")
    [(operation, field, _, new)] = call.values["diff"]
    assert (operation, field, new) == ("change", ["data", "password"], encoded(PASSWORD))
    assert call.values["old"]["data"]["user"] == data["user"]

    client = redis.Redis.from_url(redis_server.url)
    eventually(lambda: client.hgetall(f"oarlock:{fleet.name}:trouble"))
    stored = stored_text(client)
    record = secrets.annotations("db")[f"{fleet.name}.oarlock.dev/progress"]
    assert "cannot use" in record
    assert "digest:" in stored
    for place in (stored, record, fleet.log):
        assert not [text for text in (PASSWORD, encoded(PASSWORD), *data.values()) if text in place]


def test_replicasets_have_annotations_of_their_own_and_cluster_scoped_kinds_work(fleet, kube, namespace):
    replicasets = kube.kind("apps/v1", "ReplicaSet", namespace)
    fleet.write(
        """
        import oarlock
        from calllog import logged

        @oarlock.on.create("replicasets")
        @oarlock.on.create("namespaces", labels={"for": $operator})
        @logged
        def make(**_):
            pass
        """,
        operator=fleet.name,
    )
    fleet.run()
    template = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "none"}]}}
    replicasets.create("rs", spec={"replicas": 0, "selector": {"matchLabels": {"a": "b"}}, "template": template})
    other = kube.namespace(labels={"for": fleet.name})

    eventually(lambda: replicasets.annotations("rs")[f"{fleet.name}.oarlock.dev/state-rs"] == "Ready")
    kube.kind("v1", "Namespace").wait_for_state(other, "Ready")
    assert sorted(call.name for call in fleet.calls()) == sorted(["rs", other])


def test_a_patch_of_string_data_does_not_wake_its_own_handler(fleet, kube, namespace):
    secrets = kube.kind("v1", "Secret", namespace)
    fleet.write(
        """
        import uuid
        import oarlock
        from calllog import logged

        @oarlock.on.update("secrets")
        @logged
        def rotate(patch, **_):
            patch["stringData"] = {"token": str(uuid.uuid4())}
        """
    )
    fleet.run()
    secrets.create("db", data={"user": encoded("admin")})
    secrets.wait_for_state("db", "Ready")
    secrets.patch("db", labels={"rotate": "now"})

    eventually(lambda: secrets.get("db")["data"]["token"])
    consistently(lambda: len(fleet.calls("rotate")) == 1, 1)


def test_a_deployments_status_does_not_change_by_the_generation_that_our_record_has_raised(fleet, kube, namespace):
    deployments = kube.kind("apps/v1", "Deployment", namespace)
    fleet.write(
        """
        import oarlock
        from calllog import logged

        @oarlock.on.field("deployments", field="status")
        @logged("new")
        def follow(**_):
            pass
        """
    )
    fleet.run()
    template = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "none"}]}}
    spec = {"replicas": 0, "paused": True, "selector": {"matchLabels": {"a": "b"}}, "template": template}
    deployments.create("d", spec=spec)

    def report(**status):  # as its controller does
        deployments.patch_status("d", {"observedGeneration": deployments.get("d")["metadata"]["generation"], **status})

    def calls():
        return [call for call in fleet.calls("follow") if call.values["new"].get("collisionCount")]

    def stays_quiet():
        report()
        return len(calls()) <= 2  # a controller manager that another test has started adds a condition

    deployments.wait_for_state("d", "Ready")
    report(collisionCount=1)
    eventually(calls)
    consistently(stays_quiet, 2)
    assert all("observedGeneration" in call.values["new"] for call in calls())
