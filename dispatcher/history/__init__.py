"""What the history holds and answers. The manager, the history server and the commands share this.

records      a job and its cycles, as they are stored
observing    what one version of a Workload shows of them
merging      how two views of a job become one, however often either arrives
usage        sums of resource-hours and waits
messages     what is sent to the history server, and what it answers
"""
