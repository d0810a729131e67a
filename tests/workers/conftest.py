import types

import pytest

from oarlock.common.plan import SHARDS
from support import Fleet, HttpRelay, eventually, unique


@pytest.fixture(scope="module")
def world(request, tmp_path_factory, cluster, kube, redis_url):
    """One running operator for each module, made from the module's SOURCE, that talks through an `HttpRelay`."""
    namespace = kube.namespace()
    group = f"{unique('g')}.example.dev"
    kinds = {
        plural: kube.crd(plural, group=group, namespace=namespace, **options)
        for plural, options in request.module.KINDS.items()
    }
    with (
        HttpRelay(cluster) as relay,
        Fleet(
            tmp_path_factory.mktemp("fleet"),
            name=unique("op"),
            kubeconfig=relay.kubeconfig,
            redis_url=redis_url,
            namespace=namespace,
        ) as fleet,
    ):
        fleet.write(request.module.SOURCE, **kinds)
        fleet.run(processes=2)

        def watching():
            store = fleet.store
            report = store.redis.get(store.keys.watches) or b""
            return b"watching" in report and b"listing" not in report and fleet.log.count("Handling ") >= 2

        def settle():
            """Wait until the watches have brought all there is, and nothing runs or is due."""
            store = fleet.store

            def idle():
                for kind in (*kinds.values(), maps, secrets):
                    for body in (
                        kind.list() if store.redis.sismember(store.keys.scopes, f"{kind.id}/{namespace}") else ()
                    ):
                        key = f"{store.keys.object}{kind.id}/{body['metadata']['uid']}"
                        assert store.redis.hget(key, "version") == body["metadata"]["resourceVersion"].encode()
                now = store.redis.time()[0] * 1000 + 1000
                with store.redis.pipeline() as pipe:
                    for band in ("fresh", "new", "resync"):
                        pipe.zcount(f"{store.keys.queue}{band}:any", 0, now)
                    return not any(pipe.zcard(store.keys.running).execute())

            eventually(lambda: idle() and idle())

        maps, secrets = kube.kind("v1", "ConfigMap", namespace), kube.kind("v1", "Secret", namespace)
        eventually(watching)
        yield types.SimpleNamespace(fleet=fleet, relay=relay, maps=maps, secrets=secrets, settle=settle, **kinds)


@pytest.fixture
def spread():
    """Wait until the shards have settled on so many worker processes."""

    def wait(fleet, workers):
        store = fleet.store

        def settled():
            roster = store.roster()
            owners = set(roster.shards.values())
            in_place = all(roster.shards.get(shard) == id for id in owners for shard in roster.share(id))
            return len(roster.shards) == SHARDS and len(owners) == len(roster.members) == workers and in_place

        eventually(settled)

    return wait
