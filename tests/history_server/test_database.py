"""Opening the database: its migrations, its stored form, and when it cannot be used."""

import json

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import event

from dispatcher.api import names
from dispatcher.api.config import ConfigError
from dispatcher.api.meta import decode, encode, plain
from dispatcher.history.messages import Batch
from dispatcher.history.records import JobRecord, KeptLog
from history_server import tables
from history_server.database import Database, DatabaseError, url_for
from tests import postgresql
from tests.history_server.history import History, job, log, run
from tests.released import golden


def test_the_migrations_make_the_tables_that_the_code_uses(history):
    with history.database.transaction() as db:
        assert compare_metadata(MigrationContext.configure(db), tables.metadata) == []


def test_what_the_first_schema_has_stored_opens_whole():
    stored = json.loads((golden.FOLDER / "history.json").read_text())
    for name, shape in (("job", JobRecord), ("log", KeptLog), ("batch", Batch)):
        assert plain(decode(encode(stored[name]), shape)) == stored[name]


def test_a_database_of_a_later_release_is_left_alone(history):
    with history.database.transaction() as db:
        db.exec_driver_sql("UPDATE alembic_version SET version_num = 'later'")
    again = Database(history.database.engine.url)
    with pytest.raises(DatabaseError, match="a later release"), again.transaction():
        pass
    again.engine.dispose()


def test_a_full_database_refuses_a_batch_whole_and_takes_it_later(tmp_path, caplog):
    history = History("", tmp_path / "history.db")
    history.record()
    pages = [1]

    @event.listens_for(history.database.engine, "checkout")
    def limit(connection, *_):
        connection.execute(f"PRAGMA max_page_count = {pages[0]}")

    done, logs = job("train", run(0, 1)), (log("train", 1, b"x" * 100_000),)
    assert history.deliver(history.batch.but(number=2, jobs=(done,), logs=logs)) == 503
    assert "disk is full" in caplog.text and history.names() == []
    pages[0] = 10_000
    history.record(done, logs=logs, hours=1)
    assert history.hours() == {"vision": 8}


def test_a_server_that_is_down_is_reported_without_its_password_and_used_once_it_is_back(
    server, caplog
):
    history = History(server.new_database(), "")
    server.stop()
    try:
        assert history.deliver(history.batch.but(number=1)) == 503
    finally:
        server.start()
    history.record(job("train", run(0, 1)))
    assert history.names() == ["train"]
    assert "cannot use the database" in caplog.text and postgresql.PASSWORD not in caplog.text
    history.database.engine.dispose()


@pytest.mark.parametrize(
    "url",
    ["mysql://a:secret@b/c", "secret", "postgresql://a:secret@b:x/c", "postgres://a:@secret@b/c"],
)
def test_a_wrong_url_is_refused_without_being_shown(url):
    with pytest.raises(ConfigError, match=names.DATABASE_VARIABLE) as refusal:
        url_for(url, "")
    assert "secret" not in str(refusal.value)


def test_a_url_may_end_in_a_newline_and_use_the_short_scheme():
    assert url_for("postgres://a:b@c/d\r\n", "").database == "d"
