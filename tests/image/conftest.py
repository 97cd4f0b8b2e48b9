from tests.fleet.conftest import fleet, world  # noqa: F401
