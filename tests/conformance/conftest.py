"""Each client has one site for all of its tests, which run in turn beside those of the others."""

import pytest

pytest.register_assert_rewrite("rig")

from rig.processes import clients  # noqa: E402
from rig.site import Site  # noqa: E402

CLIENTS = [pytest.param(client, marks=pytest.mark.xdist_group(client)) for client in clients()]


@pytest.fixture(scope="session", params=CLIENTS)
def site(request, tmp_path_factory):
    site = Site(request.param, tmp_path_factory.mktemp(request.param))
    yield site
    site.close()


@pytest.fixture
def pair(site):
    """The site with Weir and the instances `a` and `b` at work, whatever the last test left."""
    return site.run("a", "b")


def pytest_xdist_auto_num_workers():
    """A process for each client's situations, which mostly wait, and two for the other tests."""
    return len(CLIENTS) + 2


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.get_closest_marker("cold") is None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    site = getattr(item, "funcargs", {}).get("site")
    if report.failed and site is not None:
        logs = sorted(site.folder.glob("*.log"))
        report.sections += [(str(log), log.read_text()[-3_000:]) for log in logs]
    return report
