"""The changes to the world. Each takes the world and a source of randomness, and may return what it chose."""

import time
from dataclasses import asdict, replace

from chaos.world.history import Deletion, Restore
from chaos.world.release import AFFINITIES, OPTIONAL, TIERS
from chaos.world.stage import VERSIONS
from chaos.world.users import NAMES, trying
from support import eventually

# The code and its flags.


def roll_out(world, choose, *, overlap=None, **fields):
    old, new = world.release, replace(world.release, **fields)
    overlap = choose.random() < 0.7 if overlap is None else overlap
    world.roll_out(new, overlap=overlap)
    words = [f"-{id}" for id in old.handlers if id not in new.handlers]
    words += [f"+{id}" for id in new.handlers if id not in old.handlers]
    words += [f"{key}={value}" for key, value in fields.items() if key != "handlers" and value != getattr(old, key)]
    return " ".join([*words, "(rolling)" if overlap else "(old ones first)"])


def _other(choose, values, present):
    return choose.choice([value for value in values if value != present])


def change_handlers(world, choose):
    """Add, remove or rename three."""
    ids = {}
    for role in choose.sample(["created", *OPTIONAL], 3):
        ids[role] = _other(
            choose, [role, f"{role}_2", *([None] * 2 if role in OPTIONAL else [])], world.release.id(role)
        )
    return roll_out(world, choose, handlers=world.release.handlers_with(**ids))


def toggle_daemon(world, choose):
    """On its own, since it decides whether objects are placed in shards at all."""
    daemon = None if world.release.id("daemon") else "daemon"
    return roll_out(world, choose, handlers=world.release.handlers_with(daemon=daemon))


def change_queue(world, choose):
    return roll_out(world, choose, queue=_other(choose, [None, "exports", "slow"], world.release.queue))


def change_affinity(world, choose):
    return roll_out(world, choose, affinity=_other(choose, AFFINITIES, world.release.affinity))


def change_namespaces(world, choose):
    sets = [("home",), ("home", "east"), ("home", "west"), ("home", "east", "west")]
    return roll_out(world, choose, namespaces=_other(choose, sets, world.release.namespaces))


def flip_filters(world, choose):
    return roll_out(world, choose, tier=_other(choose, TIERS, world.release.tier))


def roll_back(world, choose):
    earlier = [rollout.release for rollout in world.history.rollouts[-4:-1]] or [world.release]
    return roll_out(world, choose, **asdict(choose.choice(earlier)))


# The kind.


def _versions(template, served):
    return [{**template, "name": name, "served": name in served, "storage": name == served[-1]} for name in VERSIONS]


def _serve(world, served):
    template = world.crds.get(world.widgets.id)["spec"]["versions"][0]
    world.crds.patch(world.widgets.id, spec={"versions": _versions(template, served)})
    world.follow_crd()
    return " ".join(served)


def serve_version(world, choose):
    """Serve one more beside the preferred one, which it may displace."""
    preferred = world.served()[-1]
    return _serve(world, sorted([preferred, _other(choose, VERSIONS, preferred)]))


def retire_version(world, choose):
    """Stop serving the preferred version. If it is the only one, another begins at the same moment."""
    *others, preferred = world.served()
    return _serve(world, others or [_other(choose, VERSIONS, preferred)])


def reinstall_crd(world, choose):
    """The operator has to let its objects go first. Those in other namespaces lose their finalizers by force."""
    spec, version = world.crds.get(world.widgets.id)["spec"], choose.choice(VERSIONS)
    with world.users.lock:
        for body in world.all_widgets():
            metadata = body["metadata"]
            if metadata["namespace"] not in world.release.namespaces:
                with trying():
                    world.users.delete(body, force=True)
            elif "deletionTimestamp" not in metadata:
                world.history.deletions.append(Deletion(metadata["uid"], time.time(), bool(metadata.get("finalizers"))))
        world.crds.delete(world.widgets.id)
        world.crds.wait_until_gone(world.widgets.id, timeout=90)
        time.sleep(choose.uniform(0, 2))
        world.crds.create(world.widgets.id, spec={**spec, "versions": _versions(spec["versions"][0], [version])})
        world.follow_crd()
        world.users.populate(choose)
    return version


# The cluster's history.


def _restore(world, choose, *, bump):
    kept = choose.randrange(len(world.snapshots)) + 1
    taken, snapshot = world.snapshots[kept - 1]
    for _, later in world.snapshots[kept:]:
        later.discard()
    del world.snapshots[kept:]
    with world.users.lock:
        before, began = world.all_widgets(), time.time()
        snapshot.restore(bump=bump)
        ended = time.time()
        world.follow_crd()
        after = world.all_widgets()
        live = frozenset(body["metadata"]["uid"] for body in after if "deletionTimestamp" not in body["metadata"])
        doomed = {body["metadata"]["uid"] for body in before + after} - live
        world.history.deletions += [Deletion(uid, began, held=False) for uid in doomed]
        world.history.restores.append(Restore(taken, ended, live))
        world.history.api_outages.append((began, ended))
    return f"to {taken:.3f}"


def restore_etcd(world, choose):
    return _restore(world, choose, bump=False)


def restore_etcd_bumped(world, choose):
    return _restore(world, choose, bump=True)


# The objects.


def _each_of_some(world, choose, act):
    bodies = [body for body in world.all_widgets() if body["metadata"]["name"] in NAMES]
    for body in choose.sample(bodies, len(bodies) * 2 // 3):
        with world.users.lock, trying():
            act(body)


def flip_labels(world, choose):
    _each_of_some(world, choose, lambda body: world.users.relabel(body, choose))


def edit_objects(world, choose):
    _each_of_some(world, choose, lambda body: world.users.edit(body, choose))


def replace_objects(world, choose):
    _each_of_some(world, choose, lambda body: world.users.replace(body, choose))


def recreate_objects(world, choose):
    """Delete, and create under the same name as soon as it is free. Half lose their finalizer by force."""

    def recreate(body):
        namespace, name = body["metadata"]["namespace"], body["metadata"]["name"]
        with trying():
            world.users.delete(body, force=choose.random() < 0.5 or namespace not in world.release.namespaces)
        eventually(lambda: not world.widgets.within(namespace).find(name), message=f"{namespace}/{name} goes")
        world.users.create(namespace, name, choose)

    _each_of_some(world, choose, recreate)


CHANGES = [
    *(change_handlers, change_handlers, toggle_daemon, change_queue, change_affinity, change_namespaces),
    *(flip_filters, roll_back, serve_version, retire_version, reinstall_crd, restore_etcd, restore_etcd_bumped),
    *(flip_labels, replace_objects, recreate_objects),
]
