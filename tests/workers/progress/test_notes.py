from oarlock.workers.progress.notes import Edit, Hold, Interruption, Notes

STORED = b'{"interrupted":[3,"resize"],"edited":["d1",1.5,"poll","sweep"],"hold":[9.5,"it crashed",null]}'


def test_stored_notes_keep_their_form():
    notes = Notes.decode(STORED)
    assert notes.interrupted == Interruption(serial=3, handler="resize")
    assert notes.edited == Edit(digest="d1", at=1.5, ticked=("poll", "sweep"))
    assert notes.hold == Hold(until=9.5, reason="it crashed")
    assert notes.encode() == STORED
