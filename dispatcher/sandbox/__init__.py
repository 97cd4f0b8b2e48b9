"""A local fleet of real control planes, for the demo and the tests."""
