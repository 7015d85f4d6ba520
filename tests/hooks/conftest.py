import pytest
import sqlalchemy as sa
from sqlalchemy.orm import sessionmaker

from eca_storage import urls
from tests.hooks.models import Base
from tests.live.conftest import db

__all__ = ["db"]


@pytest.fixture
def engine(database_url):
    """Pooled, so that a connection left in a bad state would show."""
    engine = sa.create_engine("postgresql+psycopg://", connect_args=urls.parse(database_url))
    Base.metadata.create_all(engine)
    yield engine
    engine.dispose()


@pytest.fixture
def sessions(engine):
    return sessionmaker(engine)
