"""Opens the database, in SQLite or PostgreSQL, and migrates it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import alembic.command
import alembic.config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from dispatcher.api import names
from dispatcher.api.config import ConfigError

_TIMEOUT_SECONDS = 20


class DatabaseError(Exception):
    """The database cannot be used now. The message holds no data and no password."""


def url_for(given: str, file: str) -> URL:
    if not (given := given.strip()):
        return URL.create("sqlite", database=file)
    try:
        url = make_url(given)
    except (ArgumentError, ValueError):
        url = None
    if url is None or url.drivername not in ("postgres", "postgresql"):
        raise ConfigError(
            f"{names.DATABASE_VARIABLE} is not postgresql://USER:PASSWORD@HOST/DATABASE"
        )
    if "@" in (url.host or ""):  # Errors name the host, which would hold part of the password.
        raise ConfigError(f"{names.DATABASE_VARIABLE} has an @ in its password: write that as %40")
    return url.set(drivername="postgresql+psycopg")


class Database:
    """Nothing is opened before the first use, so a database may be down when the server starts."""

    def __init__(self, url: URL) -> None:
        self.engine = _sqlite(url) if url.drivername == "sqlite" else _postgresql(url)
        self._migrating = threading.Lock()
        self._is_migrated = False

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        try:
            self._migrate()
            with self.engine.begin() as connection:
                yield connection
        except SQLAlchemyError as error:
            self._is_migrated = False  # It may come back empty, or from a backup.
            cause = getattr(error, "orig", None) or type(error).__name__
            raise DatabaseError(str(cause).partition("\n")[0]) from None

    def _migrate(self) -> None:
        with self._migrating:
            if self._is_migrated:
                return
            config = alembic.config.Config()
            config.set_main_option("script_location", "history_server:migrations")
            config.set_main_option("path_separator", "os")
            with self.engine.begin() as connection:
                config.attributes["connection"] = connection
                if connection.dialect.name == "postgresql":
                    connection.exec_driver_sql("SET LOCAL statement_timeout = 0")
                try:
                    alembic.command.upgrade(config, "head")
                except CommandError:
                    raise DatabaseError("a later release of hubq has migrated it") from None
            self._is_migrated = True


def upsert_into(table: Table, connection: Connection) -> postgresql.Insert | sqlite.Insert:
    return (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)  # type: ignore[no-any-return]


def _postgresql(url: URL) -> Engine:
    milliseconds = _TIMEOUT_SECONDS * 1000
    defaults = {"connect_timeout": "5", "tcp_user_timeout": str(milliseconds)}
    engine = create_engine(
        url.update_query_dict(defaults | dict(url.query)),
        isolation_level="REPEATABLE READ",
        pool_pre_ping=True,
        hide_parameters=True,
        # A plan that was made for any value would scan all jobs for a rare one.
        connect_args={"prepare_threshold": None},
    )

    @event.listens_for(engine, "begin")
    def limit_time(connection: Connection) -> None:
        connection.exec_driver_sql(f"SET LOCAL statement_timeout = {milliseconds}")

    return engine


def _sqlite(url: URL) -> Engine:
    # Python's driver would begin no transaction for a read or a migration, so that is done here.
    options = {"timeout": _TIMEOUT_SECONDS, "isolation_level": None}
    engine = create_engine(url, hide_parameters=True, connect_args=options)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        for setting in ("journal_mode = WAL", "case_sensitive_like = ON", "cache_size = -32768"):
            connection.execute(f"PRAGMA {setting}")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    return engine
