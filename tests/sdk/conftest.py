import contextlib

import pytest

import oarlock
from oarlock._declaring.handlers import Handler, Trigger
from oarlock._helpers.context import CURRENT, Call


@pytest.fixture
def registry():
    before = oarlock.get_default_registry()
    oarlock.set_default_registry(oarlock.Registry())
    yield oarlock.get_default_registry()
    oarlock.set_default_registry(before)


@pytest.fixture
def calling():
    """Runs a block as the body of a handler called `parent`."""

    @contextlib.contextmanager
    def enter(body=None, trigger=Trigger.CREATE, services=None, **fields):
        arguments = {} if body is None else {"body": oarlock.Body(body), "patch": oarlock.Patch(body=body)}
        call = Call(Handler(fn=print, id="parent", trigger=trigger), arguments, services, body=body, **fields)
        token = CURRENT.set(call)
        try:
            yield call
        finally:
            CURRENT.reset(token)

    return enter
