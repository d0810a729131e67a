"""One visit to one object. Read router, flow, gate, attempt, writer and release, in that order."""
