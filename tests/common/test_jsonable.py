import copy
import dataclasses
import datetime
import enum

import orjson
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kubernetes import client

from oarlock import Body
from oarlock.common.jsonable import NotJson, dig, jsonable, merge, merge_diff

KEYS = st.sampled_from("abc")
OBJECTS = st.dictionaries(
    KEYS,
    st.recursive(
        st.sampled_from([0, 1, True, False, "", "x"]),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner),
        max_leaves=6,
    ),
)
LOOP = []
LOOP.append(LOOP)


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Paint:
    colour: Colour
    sizes: tuple


class Order(pydantic.BaseModel):
    due_on: datetime.date = pydantic.Field(alias="dueOn")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.UTC), "2020-01-02T03:00:00+00:00"),
        (Paint(Colour.RED, (1, None)), {"colour": "red", "sizes": [1, None]}),
        ({10, 9, 8}, [8, 9, 10]),
        ({1: "é", Colour.RED: 2**63 - 1}, {"1": "é", "red": 2**63 - 1}),
        (Body({"spec": {"a": 1}}).spec, {"a": 1}),
        (Order(dueOn="2020-01-02"), {"dueOn": "2020-01-02"}),
        (client.V1Pod(metadata=client.V1ObjectMeta(generate_name="a-")), {"metadata": {"generateName": "a-"}}),
        ([[1]] * 2, [[1], [1]]),
    ],
)
def test_conversions(value, expected):
    assert jsonable(value, "result") == expected


@pytest.mark.parametrize(
    ("value", "what"),
    [
        (object(), "of type object"),
        (b"hunter2", "of type bytes"),
        (float("nan"), "the float nan"),
        (2**63, "beyond 64 bits"),
        ("hunter2\ud800", "lone surrogate"),
        (LOOP, "contains itself"),
        ({(1, 2): 3}, "key of type tuple"),
    ],
)
def test_refusal_names_the_path_but_not_the_content(value, what):
    with pytest.raises(NotJson, match=what) as caught:
        jsonable({"status": {"a.b": [0, value]}}, "patch")
    assert str(caught.value).startswith("patch.status['a.b'][1]")
    assert "hunter2" not in str(caught.value)


def test_nesting_that_orjson_would_refuse_is_refused():
    value = []
    for _ in range(5000):
        value = [value]
    with pytest.raises(NotJson, match="nested more than"):
        jsonable(value, "result")


@given(OBJECTS, OBJECTS)
def test_merge_diff_leads_from_old_to_new(old, new):
    before = copy.deepcopy(old)
    merged = merge(old, merge_diff(old, new))
    assert orjson.dumps(merged, option=orjson.OPT_SORT_KEYS) == orjson.dumps(new, option=orjson.OPT_SORT_KEYS)
    assert old == before
    assert merge_diff(old, before) == {}


def test_merge_removes_nulls_and_replaces_lists():
    patch = {"a": None, "b": [None], "c": {"d": None, "e": 1}}
    assert merge({"a": 1, "b": [1, 2], "c": "text"}, patch) == {"b": [None], "c": {"e": 1}}


def test_dig_tells_null_from_absent():
    assert dig({"a": {"b": None}}, "a.b", "absent") is None
    assert dig({"a": "b"}, ("a", "b"), "absent") == "absent"
