"""Grants for users who start with none."""

from support.kube import unique

_RBAC = "rbac.authorization.k8s.io"


def grant(kube, subject, kind, verbs=("get", "list", "watch", "patch"), *, status=True):
    """Let a user, or a subject given as a dict, do these to a kind in that kind's namespace."""
    name = unique("grant")
    resources = [kind.plural, f"{kind.plural}/status"] if status else [kind.plural]
    rules = [{"apiGroups": [kind.group], "resources": resources, "verbs": list(verbs)}]
    subject = subject if isinstance(subject, dict) else {"kind": "User", "name": subject}
    kube.kind(f"{_RBAC}/v1", "Role", kind.namespace).create(name, rules=rules)
    kube.kind(f"{_RBAC}/v1", "RoleBinding", kind.namespace).create(
        name, roleRef={"apiGroup": _RBAC, "kind": "Role", "name": name}, subjects=[subject]
    )
