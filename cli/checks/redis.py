"""`doctor`'s checks of Redis. They write nothing."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import redis

from oarlock.cli.checks.findings import Finding
from oarlock.cli.checks.survey import Survey
from oarlock.common.errors import UsageError
from oarlock.common.queue.connection import connect, describe, wait_until_ready
from oarlock.common.queue.keys import Keys

_COMMANDS = "+@read +@write +@scripting +@transaction +@connection -@dangerous +info +time"
_MAY = "return redis.acl_check_cmd(unpack(ARGV)) and 1 or 0"  # asks, and does not run the command
_NEARLY_FULL = 0.8


def acl(name: str, *, jobs: bool) -> str:
    """The rules for an operator's Redis user. The status and the metrics look for job queues even if it has none."""
    return f"~oarlock:{name}:* %R~rq:queues {_COMMANDS}" + (" ~rq:* &rq:* +@pubsub" if jobs else "")


def settings(survey: Survey) -> Iterator[Finding]:
    url = survey.options.redis
    if not url:
        yield Finding("skipped", "No Redis was given.", "Give --redis URL, unless `oarlock run` is to start its own.")
        return
    try:
        with connect(url) as client:
            wait_until_ready(client, url, patience=0)
            info: Any = client.info()
            product = "Valkey" if "valkey_version" in info else "Redis"
            yield Finding("ok", f"{product} {info[f'{product.lower()}_version']} answers at {describe(url)}.")
            yield from _memory(info)
            yield from _access(survey, client)
    except UsageError as error:
        yield Finding("error", str(error))  # these carry their cure
    except redis.RedisError as error:
        yield Finding("error", f"Redis at {describe(url)} failed: {error}", "See its log, and try again.")


def _memory(info: dict[str, Any]) -> Iterator[Finding]:
    policy, limit = info.get("maxmemory_policy", "noeviction"), info.get("maxmemory")
    if policy == "noeviction":
        yield Finding("ok", "Redis evicts nothing.")
    else:
        text = f"Redis has maxmemory-policy {policy}, so it may drop queued work when full."
        yield Finding("error", text, "Set maxmemory-policy to noeviction.")
    if limit and info["used_memory"] > _NEARLY_FULL * limit:
        text = f"Redis uses {info['used_memory'] / limit:.0%} of its maxmemory. When it is full, changes wait."
        yield Finding("warning", text, "Raise maxmemory.")
    if info.get("rdb_last_bgsave_status") == "err" or info.get("aof_last_write_status") == "err":
        cure = 'Give it a disk with room, or turn saving off with `save ""`: the cluster is the record.'
        yield Finding("warning", "Redis cannot save, and by default then refuses writes.", cure)


def _access(survey: Survey, client: redis.Redis) -> Iterator[Finding]:
    name, url = survey.options.name, describe(survey.options.redis)
    login = client.get_connection_kwargs()
    if not (login.get("password") or login.get("ssl_certfile") or urlsplit(url).scheme == "unix"):
        text = "Redis asks for no password. Whoever reaches it can read objects, and feed the handlers forged ones."
        yield Finding("warning", text, "Set requirepass or add an ACL user, and put the password in the URL.")

    key, jobs = Keys.of(name).epoch, any(handler.queue for handler in survey.registry.handlers)
    # One command for each sort of access.
    samples = [
        *(("HGET", key, "a"), ("HSET", key, "a", "b"), ("GET", key), ("SET", key, "a"), ("SADD", key, "a")),
        *(("ZADD", key, "0", "a"), ("BLPOP", key, "1"), ("XADD", key, "*", "a", "b"), ("PEXPIRE", key, "1")),
        *(("DEL", key), ("TIME",), ("MULTI",), ("SCRIPT", "LOAD", ""), ("EVALSHA", "a", "0")),
        ("SMEMBERS", "rq:queues"),
        *((("RPUSH", "rq:queue:a", "a"), ("SUBSCRIBE", "rq:pubsub:a")) if jobs else ()),
    ]
    try:
        denied = [sample[0] for sample in samples if not client.eval(_MAY, 0, *sample)]
    except redis.exceptions.NoPermissionError:
        denied = ["EVAL"]
    if denied:
        text = f"The Redis user may not use {', '.join(denied)} for the operator {name}."
        yield Finding("error", text, f"Give it these ACL rules: {acl(name, jobs=jobs)}")
    else:
        yield Finding("ok", f"The Redis user has access to the keys of {name}.")
