import pytest

from tests.support.parties import Split


@pytest.fixture(scope="session")
def split(tmp_path_factory):
    return Split(tmp_path_factory.mktemp("parties"))
