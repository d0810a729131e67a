import copy

import jsonpatch
import kopf
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kopf._cogs.structs.diffs import diff as kopf_diff

from oarlock import Body, Memo, Patch
from oarlock._arguments.diff import diff
from oarlock.common.jsonable import merge, merge_diff


def objects(*leaves):
    keys = st.sampled_from(["a", "b/c", "~d"])
    values = st.recursive(st.sampled_from(leaves), lambda inner: st.dictionaries(keys, inner), max_leaves=6)
    return st.dictionaries(keys, values)


def test_views_follow_a_replaced_body():
    body = Body({"spec": None})
    spec, labels, meta = body.spec, body.meta.labels, body.metadata
    assert (spec, labels, meta.name) == ({}, {}, None)
    body.replace({"spec": {"size": 2}, "metadata": {"name": "a", "labels": {"x.y/z": "1"}}})
    assert (spec["size"], dict(labels), meta.name, repr(spec)) == (2, {"x.y/z": "1"}, "a", "{'size': 2}")


def test_views_are_read_only_and_can_be_copied():
    body = Body({"spec": {"items": []}})
    with pytest.raises(TypeError):
        body.spec["a"] = 1
    copy.deepcopy(body.spec)["items"].append(1)
    assert body.spec == {"items": []}


def test_memo_keys_are_attributes():
    memo = Memo(a=1)
    memo.b = 2
    del memo.a
    assert copy.copy(memo) == {"b": 2}
    assert not hasattr(memo, "a")


def test_a_patch_is_built_as_in_kopf():
    def build(patch):
        assert patch.status.get("a") is None
        assert not patch
        patch.meta.labels["a.b/c"] = None
        patch.status.setdefault("nested", {})["n"] = 1
        patch.spec.update(a=1, b=2)
        del patch.spec["a"]
        return repr(patch)

    assert build(Patch()) == build(kopf.Patch())


@given(objects(1, "x", [1]), objects(2, "x", [1]))
def test_json_patch_has_the_effect_of_the_merge_patch(old, new):
    patch = Patch(merge_diff(old, new), body=Body(old))
    assert jsonpatch.apply_patch(old, patch.as_json_patch()) == merge(old, patch)


def test_json_patch_runs_fns_on_a_copy_and_skips_idle_removals():
    body = {"spec": {"items": [1]}}
    patch = Patch({"metadata": {"labels": {"a": None}}}, fns=[lambda body: body["spec"]["items"].append(2)])
    assert patch.as_json_patch(body) == [{"op": "replace", "path": "/spec/items", "value": [1, 2]}]
    assert body == {"spec": {"items": [1]}}


@given(st.none() | objects(None, 1, "x", [1]), st.none() | objects(None, 2, "x", [2]))
def test_diff_is_kopfs(old, new):
    assert diff(old, new) == sorted((tuple(item) for item in kopf_diff(old, new)), key=lambda item: item[1])


def test_diff_tells_true_from_one():
    assert diff({"a": [1]}, {"a": [True]}) == [("change", ("a",), [1], [True])]
