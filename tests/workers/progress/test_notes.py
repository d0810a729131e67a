from oarlock.common.queue.marks import Interruption
from oarlock.workers.progress.notes import Cooldown, Notes
from oarlock.workers.progress.schedule import Edit

STORED = b'{"interrupted":[3,"resize"],"edited":["d1",1.5,"poll","sweep"],"hold":[9.5,"it crashed",null]}'


def test_stored_notes_keep_their_form():
    notes = Notes.decode(STORED)
    assert notes.interrupted == Interruption(serial=3, handler="resize")
    assert notes.schedule.edited == Edit(digest="d1", at=1.5, ticked=("poll", "sweep"))
    assert notes.brakes.cooldown == Cooldown(until=9.5, reason="it crashed")
    assert notes.encode() == STORED
