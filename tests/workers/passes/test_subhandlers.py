"""Sub-handlers, filter combinators, `patch.fns` and registries, on one fleet that all these tests share."""

import pytest

from support import Fleet, unique

HANDLERS = """
    import oarlock
    from calllog import logged, record, wait_for

    def case(name, on=oarlock.on.create, **options):
        return on(*$widgets, labels={"case": name}, **options)

    @case("loop")
    def each(spec, name, **_):
        for item in spec["items"]:
            @oarlock.subhandler(id=item, param=item)
            def one(param, retry, **_):
                record("item", name=name, item=param, tries=retry)
                if param == "slow" and retry < 2:
                    raise oarlock.TemporaryError("not yet", delay=0.1)
                return param.upper()

    @case("execute")
    async def steps(name, **_):
        async def first(retry, **_):
            record("step", name=name, step="first")
            if retry == 0:
                raise oarlock.TemporaryError("not yet", delay=0.1)

        def second(**_):
            oarlock.register(inner, id="inner")

        def inner(**_):
            record("step", name=name, step="inner")
            return "deep"

        await oarlock.execute(fns={"first": first})
        record("step", name=name, step="between")
        await oarlock.execute(fns={"second": second})

    @case("failing")
    def parent(name, **_):
        @oarlock.subhandler(id="good")
        def good(**_):
            record("good", name=name)

        @oarlock.subhandler(id="bad")
        def bad(spec, **_):
            if spec["broken"]:
                raise oarlock.PermanentError("no")

    @case("update", on=oarlock.on.update)
    def changed(name, **_):
        for field in "ab":
            @oarlock.subhandler(id=field, field=f"spec.{field}", param=field)
            def one(param, old, new, **_):
                record("field", name=name, change=[param, old, new])

    def has(key):
        return lambda spec, **_: key in spec

    for combinator in ("all_", "any_", "none_", "not_"):
        operands = has("a") if combinator == "not_" else [has("a"), has("b")]

        @case("when", id=combinator, when=getattr(oarlock, combinator)(operands))
        def matched(**_):
            return True

    @case("fns")
    @logged
    def append(patch, **_):
        patch.fns.append(lambda body: body["spec"]["items"].append("ours"))
        wait_for("fns")

    spare = oarlock.Registry()

    @case("registry", registry=spare)
    def kept_apart(**_):
        return "ran"

    @case("registry")
    async def borrow(**_):
        await oarlock.execute(registry=spare)
"""


@pytest.fixture(scope="module")
def widgets(kube):
    return kube.crd(namespace=kube.namespace())


@pytest.fixture(scope="module")
def fleet(widgets, cluster, redis_url, tmp_path_factory):
    where = {"kubeconfig": cluster.kubeconfig, "redis_url": redis_url, "namespace": widgets.namespace}
    with Fleet(tmp_path_factory.mktemp("subhandlers"), name=unique("op"), **where) as fleet:
        fleet.write(HANDLERS, widgets=widgets)
        fleet.run(threads=1)
        yield fleet


@pytest.fixture
def handled(widgets, fleet):
    def create(case, name=None, state="Ready", **spec):
        widgets.create(name or case, labels={"case": case}, spec=spec)
        widgets.wait_for_state(name or case, state)
        return widgets.status(name or case)

    return create


def test_each_is_retried_and_recorded_alone(handled, fleet):
    assert handled("loop", items=["slow", "quick"]) == {"each/slow": "SLOW", "each/quick": "QUICK"}
    calls = [(call["item"], call["tries"]) for call in fleet.calls("item")]
    assert calls == [("slow", 0), ("quick", 0), ("slow", 1), ("slow", 2)]


def test_execute_goes_on_only_when_they_have_succeeded(handled, fleet):
    assert handled("execute") == {"steps/second/inner": "deep"}
    assert [call["step"] for call in fleet.calls("step")] == ["first", "first", "between", "inner"]


def test_a_permanent_failure_fails_the_parent_and_an_edit_repeats_only_what_failed(handled, widgets, fleet):
    handled("failing", state="Failed", broken=True)
    widgets.patch("failing", spec={"broken": False})
    widgets.wait_for_state("failing", "Ready")
    assert len(fleet.calls("good")) == 1


def test_in_an_update_each_follows_its_field_and_runs_for_every_change(handled, widgets, fleet):
    handled("update", a=1, b=1)
    for count, change in enumerate([{"a": 2}, {"b": 2}, {"a": 3}], 1):
        widgets.patch("update", spec=change)
        fleet.wait_for_calls("field", count)
    assert [call["change"] for call in fleet.calls("field")] == [["a", 1, 2], ["b", 1, 2], ["a", 2, 3]]


@pytest.mark.parametrize(
    ("keys", "matched"), [("ab", {"all_", "any_"}), ("a", {"any_"}), ("b", {"any_", "not_"}), ("c", {"none_", "not_"})]
)
def test_filter_combinators(keys, matched, handled):
    assert handled("when", f"when-{keys}", **dict.fromkeys(keys, 1)).keys() == matched


def test_patch_fns_are_applied_to_the_latest_body(widgets, fleet):
    widgets.create("fns", labels={"case": "fns"}, spec={"items": []})
    fleet.wait_for_calls("append", finished=False)
    widgets.patch("fns", spec={"items": ["theirs"]})
    fleet.open("fns")
    widgets.wait_for_state("fns", "Ready")
    assert widgets.get("fns")["spec"]["items"] == ["theirs", "ours"]
    assert len(fleet.calls("append")) == 1


def test_another_registry_runs_only_when_it_is_asked_for(handled):
    assert handled("registry") == {"borrow/kept_apart": "ran"}
