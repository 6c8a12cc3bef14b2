import pytest

from support.counting import Ledger


@pytest.fixture
def ledger(site):
    site.settings |= {"checkpoint_seconds": 0.2, "session_seconds": 6}
    return Ledger(site)
