"""How much one watcher and one Redis can take, with no API server in the way."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import orjson
from runtimes import RECORDS
from stage import GROUP, BenchError
from workloads import Figures, Trial, backlog_of

from oarlock.common.kube.api import Api
from oarlock.common.kube.credentials import Credentials
from oarlock.common.kube.login import Login
from oarlock.common.metrics import Metrics
from oarlock.common.plan import ANY_LANE
from oarlock.common.queue.claims import Claim, Claims, Release
from oarlock.common.queue.connection import connect
from oarlock.common.queue.intake import Intake
from oarlock.common.queue.roster import Member
from oarlock.common.queue.store import Store
from oarlock.common.resources import Resource
from oarlock.sandbox.redis import RedisServer
from oarlock.watcher.sinks import QueueSink
from oarlock.watcher.specs import StreamSpec

BATCHES = (16, 1)
_WIDGETS = Resource(GROUP, "v1", "widgets", kind="Widget")
_LEASE = 600.0  # nobody renews it here


def headroom(trial: Trial) -> Figures:
    count = trial.count(20_000)
    stream = _recording(trial, count)
    with RedisServer(unix=True) as server:
        store = Store("bench", connect(server.url))
        figures = _push(store, stream, count)
        claims = Claims(store, "worker", _LEASE)
        claims.join(Member("bench", 0.0))
        for batch in BATCHES:
            figures[f"redis_pass_{batch}"] = _passes(store, claims, batch, count // 2 if batch > 1 else count // 4)
        return figures


def _recording(trial: Trial, count: int) -> bytes:
    """A watch's reply: a real object that Oarlock has handled, under `count` identities, one chunk for each."""
    backlog_of(trial, "recording", 2)
    body, chunks = next(trial.stage.widgets("recording")), []
    for number in range(count):
        body["metadata"] |= {"name": f"widget-{number:06}", "uid": f"{number:036}", "resourceVersion": str(number + 1)}
        line = orjson.dumps({"type": "MODIFIED", "object": body}) + b"\n"
        chunks.append(b"%x\r\n%b\r\n" % (len(line), line))
    return b"".join([b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", *chunks, b"0\r\n\r\n"])


@contextmanager
def _replaying(reply: bytes) -> Iterator[str]:
    def serve() -> None:
        with listener.accept()[0] as client:
            client.recv(65536)
            client.sendall(reply)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def _push(store: Store, stream: bytes, count: int) -> Figures:
    """The watcher's own path: read the socket, decode, normalise, push."""
    intake = Intake(store, _LEASE)
    intake.lead()
    sink = QueueSink(StreamSpec(_WIDGETS, ""), intake, Metrics())
    with _replaying(stream) as url:
        api = Api(Credentials(Login(url)))
        redis_before, cpu_before, began = _redis_cpu(store), time.thread_time(), time.monotonic()
        for events in api.watch(_WIDGETS, None, "0"):
            sink.add_events(events)
        seconds, cpu = time.monotonic() - began, time.thread_time() - cpu_before
        api.close()
    redis_cpu = _redis_cpu(store) - redis_before
    if (stored := store.redis.hlen(f"{store.keys.names}{_WIDGETS.id}")) != count:
        raise BenchError(f"Redis has {stored} of the {count} objects that were replayed.")
    return {"events": count / seconds, "watcher_event": cpu * 1000 / count, "redis_event": redis_cpu * 1000 / count}


def _passes(store: Store, claims: Claims, batch: int, count: int) -> float:
    """Redis's milliseconds for one claim and one release with a new body, `batch` of them to a call."""
    releases: list[Release] = []
    done, before = 0, _redis_cpu(store)
    while done < count:
        taken = claims.exchange(releases, [ANY_LANE], min(batch, count - done)).claims
        if not taken:
            raise BenchError("The queue ran dry.")
        releases = [Release(claim, f"{claim.version}0", claim.body, _notes(claim), state="Ready") for claim in taken]
        done += len(taken)
    claims.exchange(releases)
    return (_redis_cpu(store) - before) * 1000 / max(done, 1)


def _notes(claim: Claim) -> bytes:
    """What a pass leaves for the next is mostly a copy of the record."""
    return orjson.loads(claim.body)["metadata"]["annotations"][RECORDS["oarlock"]].encode()


def _redis_cpu(store: Store) -> float:
    info = store.redis.info("cpu")
    return info["used_cpu_user"] + info["used_cpu_sys"]
