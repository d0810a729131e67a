"""The faults. Each takes the stage, a source of randomness and the history, and has undone itself when it returns."""

import contextlib
import os
import signal
import time

import psutil
import redis

from support import eventually

_SUPERVISORS = ("worker-1", "worker-2")


def _a_while(stage, choose):
    """As often well within a lease as beyond it."""
    time.sleep(stage.lease * choose.choice([0.2, 0.4, 1.2, 1.5]))


def _a_supervisor(stage, choose):
    any_one = choose.choice(_SUPERVISORS)
    return next((role for role in _SUPERVISORS if stage.target in stage.hosts[role].children()), any_one)


def _a_worker(stage, choose):
    host, share = stage.hosts[_a_supervisor(stage, choose)], choose.random()
    pids = eventually(lambda: sorted(host.children(recursive=False)))
    return stage.target if stage.target in pids else pids[int(share * len(pids))]


def _signal(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def _freeze(stage, choose, history, pids):
    began = time.time()
    _signal(pids, signal.SIGSTOP)
    _a_while(stage, choose)
    history.freezes += [(pid, began, time.time()) for pid in pids]
    _signal(reversed(pids), signal.SIGCONT)  # the supervisor last, which is the worst order


def _freeze_host(stage, choose, history, role):
    host = stage.hosts[role]
    _freeze(stage, choose, history, [host.pid, *host.children()])


@contextlib.contextmanager
def _noting(spans):
    began = time.time()
    yield
    spans.append((began, time.time()))


def kill_worker(stage, choose, history):
    _signal([_a_worker(stage, choose)], signal.SIGKILL)


def freeze_worker(stage, choose, history):
    _freeze(stage, choose, history, [_a_worker(stage, choose)])


def kill_supervisor(stage, choose, history):
    stage.replace(_a_supervisor(stage, choose))


def freeze_supervisor(stage, choose, history):
    _freeze_host(stage, choose, history, _a_supervisor(stage, choose))


def kill_watcher(stage, choose, history):
    stage.replace(stage.active_watcher())


def freeze_watcher(stage, choose, history):
    _freeze_host(stage, choose, history, stage.active_watcher())


def flush_redis(stage, choose, history):
    with _noting(history.redis_losses):
        stage.redis.primary.client.flushall()


def restart_redis(stage, choose, history):
    with _noting(history.redis_losses):
        stage.redis.primary.server.stop()
        _a_while(stage, choose)
        stage.redis.primary.server.start()


def fail_over_redis(stage, choose, history):
    with _noting(history.redis_losses):
        stage.redis.hold_back_replica()
        time.sleep(choose.uniform(1, 2))
        stage.redis.fail_over()


def fill_redis(stage, choose, history):
    client = stage.redis.primary.client
    limit = client.info("memory")["used_memory"] + 2**20
    client.setrange("ballast", 2**22, "x")
    client.config_set("maxmemory", limit)
    try:
        client.set("ballast", "")
    except redis.OutOfMemoryError:
        _a_while(stage, choose)
    else:
        raise AssertionError("Redis is not full")
    client.delete("ballast")
    client.config_set("maxmemory", 0)


def restart_api_server(stage, choose, history):
    with _noting(history.api_outages):
        stage.cluster.restart_apiserver()


def _cut(relay, choose):
    """Silence first, so that some requests have arrived whose replies never do."""
    for _ in range(3):
        relay.delay = 0.05
        time.sleep(0.2)
        relay.stall()
        time.sleep(choose.uniform(0.05, 0.3))
        relay.cut()
    relay.delay = 0


def _delay(relay, stage, choose):
    relay.delay = choose.uniform(0.05, 0.3)
    time.sleep(stage.lease * 0.7)
    relay.delay = 0


def cut_api(stage, choose, history):
    with _noting(history.api_outages):
        _cut(stage.api_relay, choose)


def delay_api(stage, choose, history):
    _delay(stage.api_relay, stage, choose)


def cut_redis(stage, choose, history):
    _cut(stage.redis.primary.relay, choose)


def delay_redis(stage, choose, history):
    _delay(stage.redis.primary.relay, stage, choose)


def _a_job(stage):
    """The process of a job that is in its handler."""
    return stage.fleet.wait_for_calls("exported", name=stage.decoy(export=0), finished=None, timeout=120)[-1].pid


def kill_job(stage, choose, history):
    _signal({_a_job(stage)} & stage.living(), signal.SIGKILL)


def kill_rq_worker(stage, choose, history):
    """Its job is left running."""
    job, workers = _a_job(stage), stage.hosts["jobs"].children(recursive=False)
    with contextlib.suppress(psutil.NoSuchProcess):
        workers = [parent.pid for parent in psutil.Process(job).parents() if parent.pid in workers]
    _signal(workers[:1], signal.SIGKILL)


def empty_rq_queue(stage, choose, history):
    client = stage.redis.primary.client
    stage.hosts["jobs"].kill()  # so that tickets pile up
    stage.decoy(export=0)
    client.delete(*eventually(lambda: [key for key in client.keys("rq:queue:*") if b"intermediate" not in key], 120))
    stage.replace("jobs")


FAULTS = [
    *(kill_worker, freeze_worker, kill_supervisor, freeze_supervisor, kill_watcher, freeze_watcher),
    *(flush_redis, restart_redis, fail_over_redis, fill_redis, restart_api_server),
    *(cut_api, delay_api, cut_redis, delay_redis),
]
JOB_FAULTS = [kill_job, kill_rq_worker, empty_rq_queue]
