"""The pytest plugin. Until a test asks for one of its fixtures, it imports, starts and changes nothing."""

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from oarlock.sandbox.cluster import Cluster
    from oarlock.testing._operator import Operator

_LOG_LINES = 100
_operators: "list[Operator]" = []  # those of the running test


@pytest.fixture(scope="session")
def oarlock_cluster() -> "Iterator[Cluster]":
    """A throwaway API server, which all tests of a session share."""
    from oarlock.sandbox.cluster import Cluster

    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def oarlock_run(oarlock_cluster: "Cluster", request: pytest.FixtureRequest) -> "Iterator[Callable[..., Operator]]":
    """`oarlock_run(*files, apply=...)` starts an `Operator` for this test. Paths count from the test's file."""
    from oarlock.testing._operator import Operator

    with ExitStack() as ending:

        def run(*files: Any, **options: Any) -> Operator:
            __tracebackhide__ = True
            operator = ending.enter_context(Operator(oarlock_cluster, *files, root=request.path.parent, **options))
            _operators.append(operator)
            ending.callback(_operators.remove, operator)
            return operator

        yield run


@pytest.hookimpl(hookwrapper=True)  # the old style, which a project with an old pytest can load too
def pytest_runtest_makereport() -> Generator[None, Any, None]:
    report = (yield).get_result()
    if report.failed:
        for operator in _operators:
            report.sections.append((f"Log of {operator.name}", "\n".join(operator.log.splitlines()[-_LOG_LINES:])))
