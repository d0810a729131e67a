import pytest

from oarlock.common.kube.namespaces import is_literal, matches


@pytest.mark.parametrize(
    ("patterns", "taken", "left"),
    [
        ([], ["a", None], []),
        (["a", "b"], ["a", "b", None], ["ab"]),
        (["app-*", "db-?"], ["app-", "app-x", "db-1"], ["app", "db-12"]),
        (["!kube-*"], ["default"], ["kube-system"]),
        (["app-*, !*-pr-*, *-pr-1"], ["app-live", "app-pr-1"], ["app-pr-2", "other-pr-1"]),
        (["!a", "a"], ["a", "b"], []),
        ([","], [], ["a"]),
    ],
)
def test_matches(patterns, taken, left):
    assert [name for name in taken + left if matches(patterns, name)] == taken


def test_only_plain_names_are_literal():
    assert [text for text in ("a-1", "a*", "a?", "[ab]", "!a", "a,b") if is_literal(text)] == ["a-1"]
