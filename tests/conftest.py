import pytest

from collstream.cli.local.broker import Broker, free_port, single_node
from collstream.pipeline.backtest.warm_up import compile_kernels
from support.kafka import Site, running


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    """Fill the kernels' cache first, or every process would compile them."""
    compile_kernels()


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """One real broker for the whole run. A test that hurts a broker starts its own."""
    port = free_port()
    broker = Broker(tmp_path_factory.mktemp("kafka"), port, single_node(port) | {"log.cleaner.backoff.ms": 500})
    with running(broker):
        yield broker


@pytest.fixture
def site(broker, tmp_path):
    with Site(broker.address, tmp_path) as site:
        yield site


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "broker" in item.fixturenames:
            item.add_marker(pytest.mark.kafka)
