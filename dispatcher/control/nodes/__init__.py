"""The controllers that place pods on the nodes of the cluster that they run in."""
