"""Slow work in RQ jobs: each Archive's text is compressed by an outside program, which is killed if it hangs."""

import subprocess

import oarlock

ARCHIVES = ("jobs.example.dev", "v1", "archives")


@oarlock.on.create(*ARCHIVES, queue="archives", time_limit=60, retries=3)
@oarlock.on.update(*ARCHIVES, queue="archives", time_limit=60, retries=3)
def pack(spec, **_):
    """Runs in a process of its own. After 60 s that process and gzip are killed, and the try counts as failed."""
    text = spec["text"].encode() * spec["copies"]
    packed = subprocess.run(["gzip", "--best"], input=text, capture_output=True, check=True).stdout
    return {"bytes": len(text), "packedBytes": len(packed)}  # stored at status.pack


@oarlock.on.delete(*ARCHIVES)
def discard(name, logger, **_):
    """Has no queue, so a deletion never waits behind the jobs."""
    logger.info("Discarded %s.", name)
