"""The record fits its annotation, and does not grow for ever."""

import random
from dataclasses import replace

import orjson
import pytest

from oarlock import on
from oarlock.workers.progress import codec
from oarlock.workers.progress.bounds import MOST_UNKNOWN
from oarlock.workers.progress.choice import choose
from oarlock.workers.progress.inputs import UNKNOWN
from oarlock.workers.progress.notes import Notes
from oarlock.workers.progress.record import Entry, Record
from oarlock.workers.progress.schedule import Schedule
from support.offline import NAMES, widget


def noise(seed, length):
    return random.Random(seed).randbytes(length // 2).hex()


def large(finished=0, failing=0, children=0, others=0):
    subs = {f"grow/done-{number}": Entry(done="update") for number in range(finished)}
    subs |= {f"grow/open-{number}": Entry(tries=1, error=noise(number, 350)) for number in range(failing)}
    applied = tuple(("v1", "configmaps", "team", f"c{number}", noise(number, 32)) for number in range(children))
    entries = {"grow": Entry("d1", owed="update", tried="d2", subs=subs, children=applied)}
    entries |= {f"other-{number}": Entry("d0", error="é" * 500) for number in range(others)}
    return Record("u", True, settled={"": "d1"}, entries=entries, values={"d1": {"spec": noise(0, 9000)}}, serial=4)


@pytest.mark.parametrize("budget", [-3000, 0, 16_000, 250_000])
@pytest.mark.parametrize("parts", [(0, 600, 0, 0), (3000, 3000, 0, 0), (0, 0, 4000, 0), (10, 10, 10, 900)])
def test_it_fits_misses_no_change_and_is_completed_from_redis(parts, budget):
    record = large(*parts)
    text = codec.encode(record, budget)
    read = codec.decode(text, "u")
    assert len(text.encode()) <= budget + codec.RESERVE
    assert read.created
    assert (read.entry("grow").baseline, read.entry("grow").owed) == ("d1", "update") or read.settled == {"": UNKNOWN}
    assert read.cut == (read != record)
    assert choose(read, record) == record


def test_what_fits_stays_where_earlier_releases_read_it():
    entry = orjson.loads(codec.encode(large(finished=3000, children=1500)))["handlers"]["grow"]
    assert (len(entry["subs"]), len(entry["children"])) == (3000, 1500)


def test_packing_comes_before_cutting_and_what_is_finished_goes_last():
    whole = large(finished=3000, children=500)
    assert codec.decode(codec.encode(whole, 60_000), "u") == whole
    cut = codec.decode(codec.encode(large(finished=3000, failing=3000, children=500)), "u")
    assert cut.entry("grow") == whole.entry("grow")


def test_a_cut_record_that_was_retried_repeats_no_finished_subhandler():
    record = large(finished=3000, children=500)
    retried = replace(codec.decode(codec.encode(record, 0), "u"), serial=5)
    assert not retried.entry("grow").subs
    assert choose(codec.decode(codec.encode(retried), "u"), record) == record


def test_a_cut_record_is_not_written_again(offline):
    offline.on(on.update, "grow")
    record = replace(large(failing=3000), api_version="example.dev/v1")
    subject = offline.subject(widget(annotations={NAMES.progress: codec.encode(record)}), Notes(record).encode())
    assert subject.stored == subject.record == record


def test_only_the_latest_of_the_handlers_that_the_code_lacks_are_remembered(offline):
    offline.on(on.update, "kept", field="status.kept", observe=True)
    gone = [f"gone-{number}" for number in range(200)]
    ids = ["kept/status.kept", *gone]
    record = Record(
        "u",
        True,
        settled=dict.fromkeys(["", "status.kept", *gone], "-"),
        entries={id: Entry(id) for id in ids},
        values=dict.fromkeys(ids, "x" * 10000),
    )
    notes = Notes(record, schedule=Schedule(dict.fromkeys(ids, "old"), tuple(gone)))
    subject = offline.subject(notes=notes.encode())
    latest = gone[-MOST_UNKNOWN:]
    assert list(subject.record.entries) == list(subject.notes.schedule.resumed) == [ids[0], *latest]
    assert list(subject.record.settled) == ["", "status.kept", *latest]
    assert list(subject.notes.schedule.requeued) == latest
    assert list(subject.record.needed_values()) == [ids[0], gone[-1]]


@pytest.mark.parametrize("bulk", [b"[]", b'{"a": 1}', b'{"a": {"subs": []}}'])
def test_damaged_bulk_is_refused(bulk):
    data = {"v": 1, "uid": "u", "handlers": {"a": {}}, "bulk": codec._pack(bulk).decode()}
    with pytest.raises(codec.Unreadable):
        codec.decode(orjson.dumps(data).decode(), "u")
