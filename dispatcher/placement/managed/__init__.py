"""Decides what a hub keeps on a managed worker. `manager.managed` makes the writes.

pool           its ResourceFlavors and its ClusterQueue, whose quota follows its nodes
namespaces     a team's Namespace, LimitRanges and LocalQueues, and PriorityClasses
flavors        which of the pool's flavors a job may run on
dependencies   the ConfigMaps, Secrets and ServiceAccounts of the jobs that have won there
"""
