"""What hubq needs in a cluster, as data."""
