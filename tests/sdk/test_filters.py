import pytest

from oarlock import ABSENT, PRESENT, all_, any_, none_, not_
from oarlock._declaring.filters import MISSING, label_selector, matches_metadata, matches_value
from oarlock._declaring.handlers import Handler, Trigger


def handler(**filters):
    return Handler(fn=print, id="a", trigger=Trigger.CREATE, **filters)


@pytest.mark.parametrize(
    ("criterion", "passing"),
    [
        ("a", ["a"]),
        ("", [""]),
        (PRESENT, ["a", ""]),
        (ABSENT, [MISSING]),
        (lambda value, wanted, **_: value is wanted, [MISSING]),
    ],
)
def test_criteria(criterion, passing):
    assert [v for v in ("a", "", MISSING) if matches_value(criterion, v, lambda: {"wanted": None})] == passing


def test_static_criteria_build_no_arguments():
    both = handler(labels={"a.b/c": "1"}, annotations={"d": ABSENT})
    assert matches_metadata(both, {"metadata": {"labels": {"a.b/c": "1"}, "annotations": None}}, pytest.fail)
    assert not matches_metadata(both, {"metadata": {"labels": {"a.b/c": "1"}, "annotations": {"d": ""}}}, pytest.fail)


def test_combinators_can_be_called_again_when_given_a_generator():
    def big(value, **_):
        return value > 1

    filters = [combine(fn for fn in (big, not_(big))) for combine in (all_, any_, none_)]
    assert [each(2) for each in filters * 2] == [False, True, False] * 2


def test_the_server_gets_only_what_all_handlers_share():
    shared = {"a.dev/b": "1", "c": PRESENT, "d": ABSENT, "e": "", "f": not_(print)}
    handlers = [handler(labels=shared | {"g": "1"}), handler(labels=shared | {"g": "2"})]
    assert label_selector(handlers) == "!d,a.dev/b=1,c,e="
    assert label_selector([*handlers, handler()]) == label_selector([]) == ""


@pytest.mark.parametrize("labels", [{"a": "b,c=d"}, {"!a": PRESENT}, {"a": "b\n"}, {"/a": "b"}, {"a": "b" * 64}])
def test_text_that_is_no_label_stays_out_of_the_selector(labels):
    assert label_selector([handler(labels=labels)]) == ""
