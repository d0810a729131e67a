"""Keeps a Deployment, and a Service if it has a port, for each App. A changed Secret restarts the Apps that use it."""

import oarlock

APPS = ("reconciler.example.dev", "v1", "apps")


def users_of(name, **_):
    return [app for app in oarlock.list(APPS) if app["spec"].get("secret") == name]


@oarlock.reconcile(*APPS, owns=["deployments.apps", "services"], watches={"secrets": users_of}, prune=True, ready=True)
def deploy(name, spec, **_):
    secret = None
    if "secret" in spec:
        secret = oarlock.get("secrets", spec["secret"])
        if secret is None:  # its arrival cuts the delay short
            raise oarlock.TemporaryError(f"the Secret {spec['secret']} does not exist", delay=300)

    stored = oarlock.apply(deployment(name, spec, secret))
    if "port" in spec:  # without one, a Service that was applied earlier is pruned
        oarlock.apply(service(name, spec))

    available = stored["status"].get("availableReplicas", 0)
    enough = available >= spec["replicas"]
    message = f"{available} of {spec['replicas']} Pods are available"
    oarlock.set_condition("Available", enough, reason="Running" if enough else "Starting", message=message)


def deployment(name, spec, secret):
    metadata, container = {"labels": {"app": name}}, {"name": "app", "image": spec["image"]}
    if secret:
        container["envFrom"] = [{"secretRef": {"name": spec["secret"]}}]
        # A new template rolls the Pods. The version says that the Secret changed, and nothing about what it holds.
        metadata["annotations"] = {"reconciler.example.dev/secret-version": secret["metadata"]["resourceVersion"]}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {
            "replicas": spec["replicas"],
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": metadata, "spec": {"containers": [container]}},
        },
    }


def service(name, spec):
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name},
        "spec": {"selector": {"app": name}, "ports": [{"port": spec["port"]}]},
    }
