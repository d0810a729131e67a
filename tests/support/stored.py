"""What Redis holds, for tests that search it for what must not be there."""

from oarlock.common.queue.bodies import unpack


def stored_text(client, match="*"):
    """The names and contents of the hashes that match, with nothing left compressed."""
    hashes = {key: client.hgetall(key) for key in client.scan_iter(match, _type="hash")}
    for fields in hashes.values():
        if b"packed" in fields:
            fields[b"packed"] = unpack(None, fields[b"packed"])
    return repr(hashes)
