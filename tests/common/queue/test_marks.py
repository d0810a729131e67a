from oarlock.common.queue import marks
from oarlock.common.queue.marks import Interruption, Letter, Marks


def test_the_stored_lines_become_fields():
    lines = [
        "stale",
        "retry",
        "poke:a:b",
        "overran:c",
        "interrupted:7:d:e",
        "mail:[[2],9.5]",
        "mail:[[1],10.5]",
        "new:1",
    ]
    read = Marks(lines)
    assert (read.stale, read.retry, read.dead, read.released) == (True, True, False, False)
    assert (read.requeued, read.overran, read.interrupted) == (["a:b"], ["c"], Interruption(7, "d:e"))
    assert read.mail == [Letter([2], 9.5), Letter([1], 10.5)]


def test_lines_are_written_as_earlier_releases_read_them():
    written = marks.requeue("a"), marks.overran("c"), str(Interruption(7, "d")), str(Letter([1], 2.5))
    assert written == ("poke:a", "overran:c", "7:d", "mail:[[1],2.5]")
