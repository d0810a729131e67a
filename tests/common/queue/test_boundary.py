"""Only common/queue/ knows how the queue is laid out in Redis."""

import ast
import re
from pathlib import Path

import pytest
import redis

ROOT = Path(__file__).parents[3]
FOLDERS = ("cli", "common", "compat", "host", "sandbox", "sdk", "testing", "watcher", "web", "workers")
EXEMPT = ("common/queue/", "host/roles/rq_worker.py")
COMMANDS = {*dir(redis.commands.CoreCommands), "execute_command", "pipeline", "pubsub"}


def trespasses(source):
    """The expressions that reach for a store's client or keys, send a command, or spell out a key."""
    nodes = list(ast.walk(ast.parse(source)))
    closed = [node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr == "close"]
    return [ast.unparse(node) for node in nodes if node not in closed and _is_raw(node)]


def _is_raw(node):
    match node:
        case ast.Attribute(owner, "redis" | "keys") if re.search(r"store(\(.*\))?$", ast.unparse(owner), re.IGNORECASE):
            return True
        case ast.Call(ast.Attribute(owner, method)) if method in COMMANDS:
            return re.search(r"(\b_?(redis|client|pipe)|\bconnect\(.*\))$", ast.unparse(owner)) is not None
        case ast.alias("Keys") | ast.Attribute(_, "Keys"):
            return True
        case ast.Constant(str(text)):
            return re.match(r"(oarlock|rq):(?!\s)", text) is not None
    return False


def test_no_other_source_file_sends_a_command_or_names_a_key():
    paths = [path.relative_to(ROOT).as_posix() for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")]
    assert "cli/pause.py" in paths
    found = {path: trespasses((ROOT / path).read_text()) for path in paths if not path.startswith(EXEMPT)}
    assert {path: raw for path, raw in found.items() if raw} == {}


@pytest.mark.parametrize(
    "source",
    [
        "anything = self._store.redis",
        "program.store.keys.running",
        "client.hget(key, 'paused')",
        "connect(url).flushall()",
        "from oarlock.common.queue.keys import Keys",
        "f'oarlock:{name}:epoch'",
        "f'rq:queue:{name}'",
    ],
)
def test_each_way_around_the_queue_is_noticed(source):
    assert trespasses(source)
