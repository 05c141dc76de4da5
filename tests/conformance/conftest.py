"""Fixtures of the conformance suite, which runs the same tests against each of Weir's clients.

Each client has one testbed: a Weir, and a service built on that client. Its tests run in turn, in
parallel with the other clients'.
"""

import pytest

pytest.register_assert_rewrite("rig")

from rig.processes import clients, is_library  # noqa: E402
from rig.testbed import Testbed  # noqa: E402

CLIENTS = [pytest.param(client, marks=pytest.mark.xdist_group(client)) for client in clients()]


@pytest.fixture(scope="session", params=CLIENTS)
def testbed(request, tmp_path_factory):
    testbed = Testbed(request.param, tmp_path_factory.mktemp(request.param))
    yield testbed
    testbed.close()


@pytest.fixture
def pair(testbed):
    """The testbed with Weir and the instances `a` and `b` running, whatever the last test left."""
    return testbed.run("a", "b")


def pytest_xdist_auto_num_workers():
    """Uses one worker for each client's tests, which mostly wait, and two for the other tests."""
    return len(CLIENTS) + 2


def applies(item):
    """Returns false for a test that is marked `library`, with a client that is none."""
    return not item.get_closest_marker("library") or is_library(item.callspec.params["testbed"])


def pytest_collection_modifyitems(config, items):
    """Runs the tests marked `cold` first, because they need a testbed where nothing has started."""
    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)
    items.sort(key=lambda item: item.get_closest_marker("cold") is None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Adds the end of each process's log to the report of a failed test."""
    report = yield
    testbed = getattr(item, "funcargs", {}).get("testbed")
    if report.failed and testbed is not None:
        logs = sorted(testbed.folder.glob("*.log"))
        report.sections += [(str(log), log.read_text()[-3_000:]) for log in logs]
    return report
