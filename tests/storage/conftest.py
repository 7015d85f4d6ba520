import pytest

from eca_storage import schema


@pytest.fixture
def connection(database_url):
    schema.migrate(database_url)
    with schema.installed(database_url) as connection:
        yield connection
