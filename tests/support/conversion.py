"""A conversion webhook on loopback, and the changes to a CRD that move it from one version to another.

widgets = crd(versions=("v1", "v2"))
with Conversion(widgets, {"spec.owner": "spec.ownerRef"}):
    later = in_version(widgets, "v2")
    serve(widgets, "v2")
"""

import base64
import dataclasses
import json
import ssl
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from oarlock.common.certificates import certify
from support.kube import NotFoundError
from support.waiting import eventually


class Conversion:
    """Converts a kind's objects. `renames` maps dotted paths in its version to those in any other.

    When it stops, the CRD goes back to the strategy None, so that the API server can still read the objects.
    """

    def __init__(self, kind, renames):
        self._kind = kind
        self._renames = [(old.split("."), new.split(".")) for old, new in renames.items()]

    def __enter__(self):
        authority = certify("conversion")
        own = certify("webhook", hosts=["127.0.0.1"], issuer=authority)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.TemporaryDirectory() as folder:
            pem = Path(folder, "webhook.pem")
            pem.write_bytes(own.certificate + own.key_pem)
            context.load_cert_chain(pem)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Reviews)
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True, do_handshake_on_connect=False)
        self._server.convert = self._convert
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

        client = {
            "url": f"https://127.0.0.1:{self._server.server_port}/",
            "caBundle": base64.b64encode(authority.certificate).decode(),
        }
        webhook = {"clientConfig": client, "conversionReviewVersions": ["v1"]}
        _crds(self._kind).patch(self._kind.id, spec={"conversion": {"strategy": "Webhook", "webhook": webhook}})
        return self

    def __exit__(self, *_):
        _crds(self._kind).patch(self._kind.id, spec={"conversion": {"strategy": "None", "webhook": None}})
        self._server.shutdown()
        self._server.server_close()

    def _convert(self, body, wanted):
        first = self._kind.api_version
        if (body["apiVersion"] == first) != (wanted == first):
            for old, new in self._renames:
                _move(body, *((new, old) if wanted == first else (old, new)))
        return {**body, "apiVersion": wanted}


def in_version(kind, version):
    """The same objects in another version."""
    return dataclasses.replace(kind, version=version)


def serve(kind, *versions):
    """Serve only these of the CRD's versions, and store the last. Returns once the API server does."""
    declared = _crds(kind).get(kind.id)["spec"]["versions"]
    changed = [
        {**each, "served": each["name"] in versions, "storage": each["name"] == versions[-1]} for each in declared
    ]
    _crds(kind).patch(kind.id, spec={"versions": changed})
    eventually(lambda: all(_is_served(in_version(kind, each["name"])) == each["served"] for each in changed))


def _is_served(kind):
    try:
        kind.list()
    except NotFoundError:
        return False
    return True


def _crds(kind):
    return kind.kube.kind("apiextensions.k8s.io/v1", "CustomResourceDefinition")


def _move(body, source, target):
    parents = [body]
    for key in source[:-1]:
        parents.append(parents[-1].get(key, {}))
    if source[-1] not in parents[-1]:
        return
    value = parents[-1].pop(source[-1])
    for parent, key in reversed(list(zip(parents[1:], source[1:-1], strict=False))):
        if parent[key] == {}:
            del parent[key]
    for key in target[:-1]:
        body = body.setdefault(key, {})
    body[target[-1]] = value


class _Reviews(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        objects = [self.server.convert(body, request["desiredAPIVersion"]) for body in request["objects"]]
        review["response"] = {"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": objects}
        data = json.dumps(review).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
