"""Places pods on nodes. An agent runs this on its real nodes, and a hub on their summary.

hosts, pods, occupancy       what each node has, and who uses it or was promised it
gangs                        what a pod set asks of nodes, given its flavors
engine, domains              where its pods go, by topology or else tightly packed
misfit                       why they do not fit
cache                        the scheduler's record of who has room on them, and who waits
admission                    the scheduler's step that follows the choice of flavors
ungating, reassignment       sending pods to their nodes, and replacing a node that fails
holds                        keeping nodes for a large job that waits
summary, largest             what an agent tells its hubs, and what those tell people
"""
