"""Each test runs on SQLite and on a real PostgreSQL server."""

import pytest

from tests import postgresql
from tests.history_server.history import History


@pytest.fixture(scope="package")
def server():
    with postgresql.running() as running:
        yield running


@pytest.fixture(params=["sqlite", "postgresql"])
def history(request, tmp_path):
    url = request.getfixturevalue("server").new_database() if request.param != "sqlite" else ""
    history = History(url, tmp_path / "history.db")
    yield history
    history.database.engine.dispose()
