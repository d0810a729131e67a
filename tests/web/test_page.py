"""The status page and its JSON, in a real browser."""

from dataclasses import replace

import pytest

from oarlock.common.queue.inspect import read_fleet
from oarlock.common.queue.intake import WatchStatus
from oarlock.common.queue.roster import Member
from oarlock.web import status
from oarlock.web.address import Address
from oarlock.web.health import fleet_problems
from oarlock.web.server import Server
from support import eventually

MARKUP = """<img src=x onerror="document.title='ran'"><script>document.title='ran'</script> & </td><b>bold</b>"""


@pytest.fixture
def server(staged, port):
    with Server(status.app(staged.store), Address("127.0.0.1", port.number), grace=1) as server:
        yield server


def test_markup_stays_text_in_either_scheme(staged, server, browser):
    staged.settle({"broken": ("Failed", MARKUP), "fine": ("Ready", None)})
    staged.intake.report([WatchStatus("secrets", "", "failing", 0, MARKUP)], {})
    browser.complaints()
    browser.open(server.url)

    eventually(lambda: browser.texts("#trouble td.prose") == [MARKUP])
    assert browser.texts("#watches td.prose") == [MARKUP]
    assert browser.texts("#problems li") == [f"Cannot watch secrets: {MARKUP}"]
    assert browser.texts("body img, body script, body b") == []
    assert browser.run("return document.title") == f"Needs attention · {staged.store.operator}"
    assert browser.complaints() == []
    loaded = browser.run("return performance.getEntriesByType('resource').map(entry => entry.name)")
    assert loaded
    assert all(url.startswith(server.url) for url in loaded)

    backgrounds = set()
    for scheme in ("dark", "light"):
        browser.prefer(scheme)
        backgrounds.add(browser.run("return getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_search_and_pages_among_30_000(staged, server, browser):
    outcomes = {f"w-{number:05}": ("Waiting", "its server is not ready") for number in range(30_000)}
    staged.settle(outcomes | {"w-29999": ("Failed", "Quota (a.*) exceeded")})
    browser.open(server.url)

    eventually(lambda: browser.texts("#range")[0].endswith("50 of 30,000"))
    first = browser.texts("#trouble td.name")
    assert (len(first), first[0]) == (50, "team/w-29999")  # the worst comes first
    browser.click("#next")
    eventually(lambda: browser.texts("#range")[0].startswith("51"))
    assert not set(first) & set(browser.texts("#trouble td.name"))

    browser.type("#search", "(a.*) QUOTA")
    eventually(lambda: browser.texts("#trouble td.name") == ["team/w-29999"])
    browser.open(browser.run("return location.href") + "&state=Waiting")
    eventually(lambda: browser.texts("#trouble .empty") == ["No match among 30,000."])


def test_it_says_what_is_away(staged, server, browser, redis_server):
    def shows(verdict, problem):
        eventually(lambda: browser.texts("#verdict") == [verdict] and problem in browser.texts("#problems")[0])

    browser.open(server.url)
    shows("Healthy", "")
    staged.store.set_paused(True)
    shows("Paused", "oarlock resume")
    staged.store.set_paused(False)
    staged.intake.resign()
    shows("Needs attention", "No watcher is active")
    redis_server.stop()
    shows("Redis is away", "Redis does not answer")
    assert browser.texts("#updated")[0].startswith("Out of date")
    redis_server.start()
    shows("Needs attention", "Redis holds nothing under this name")
    server.__exit__()
    shows("Unknown", "The web server does not answer")


def test_without_redis_there_are_no_figures_and_no_restart(server, port, redis_server):
    assert port.value("queue_depth") == 0
    redis_server.stop()

    eventually(lambda: port.value("redis_up") == 0)
    assert [sample.name for sample in port.samples()] == ["oarlock_redis_up"]
    reply = port.get("/status.json")
    assert (reply.status, reply.json()["redis_up"], "queue" in reply.json()) == (503, False, False)
    assert port.get("/healthz").status == port.get("/readyz").status == 200
    assert "Redis does not answer" in port.problems()


def test_bad_requests(server, port):
    for query in ("limit=-1", "limit=1001", "offset=x", "offset=%C2%B2", "state=Ready", "q=" + "a" * 201):
        reply = port.get(f"/status.json?{query}")
        assert (reply.status, reply.json()["error"].split()[0]) == (400, query.partition("=")[0])
    assert port.get("/status.json?q=%ff%00").status == 200
    assert port.get("/status.json", "POST").status == 405
    assert port.get("/status.py").status == 404
    assert port.get("/", "HEAD").headers["Content-Security-Policy"].startswith("default-src 'none'")


def test_depth_counts_each_due_and_unclaimed_object_once(staged):
    names = [f"w-{number}" for number in range(2500)]
    staged.push(names, listing=staged.intake.begin_listing())
    staged.store.wake([f"widgets.example.dev/{name}" for name in names[:1500]], band="resync")
    staged.store.wake([f"widgets.example.dev/{name}" for name in names[1000:2200]], band="fresh")
    assert read_fleet(staged.store).work.depth == 2500

    staged.claims.exchange([], ["any"], 7)
    work = read_fleet(staged.store).work
    assert (work.depth, work.locked, len(work.passes), work.scheduled) == (2493, 7, 7, 0)
    assert work.oldest_due > 0


def test_the_depth_of_a_large_backlog_is_close_and_costs_few_commands(staged):
    redis, queue = staged.store.redis, staged.store.keys.queue
    redis.zadd(staged.store.keys.lanes, {"any": 0})
    for band, numbers in {"fresh": range(30_000), "new": range(20_000, 45_000), "resync": range(0, 60_000, 3)}.items():
        redis.zadd(f"{queue}{band}:any", {str(number): number for number in numbers})
    assert read_fleet(staged.store).work.depth == pytest.approx(50_000, rel=0.01)
    assert redis.info("commandstats")["cmdstat_zrange"]["calls"] < 400  # of ten objects each


def test_a_queue_that_is_behind_and_a_pass_that_hangs_are_problems(staged):
    staged.push(["hung", "next"])
    staged.claims.exchange([], ["any"], 1)
    fleet = replace(read_fleet(staged.store), members={"node-1": Member("node", 0, threads=1)})

    def said(paused_for=None, **work):
        problems = fleet_problems(replace(fleet, paused_for=paused_for, work=replace(fleet.work, **work)))
        return " ".join(problem.text for problem in problems)

    assert said(oldest_due=59) == ""
    assert "behind by 61 s. Every thread is busy" in said(oldest_due=61)
    assert "threads are idle" in said(oldest_due=61, locked=0)
    assert "behind" not in said(oldest_due=61, paused_for=61)
    assert "team/hung has run for 16 minutes" in said(passes=[fleet.work.passes[0]._replace(age=960)])
