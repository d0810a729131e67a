"""Kinds that need care of their own."""

import base64
import json

import redis

from support import eventually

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
    stored = repr([client.hgetall(key) for key in client.scan_iter(_type="hash")])
    record = secrets.annotations("db")[f"{fleet.name}.oarlock.dev/progress"]
    assert "cannot use" in record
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
