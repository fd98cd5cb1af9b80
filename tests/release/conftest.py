import pytest

from .schema import migrate


@pytest.fixture
def migrating(transactional_db):
    """For a test that leaves the latest migration. The next test finds it applied again."""
    yield
    migrate()
