"""Works out what people are told about jobs and queues.

The manager serves it to those who may not read all that it is made from. The commands use the same
code where no manager answers.

jobs         a job's state, and its row in `hubq jobs`
filters      which jobs a list shows
pages        one page of the jobs that exist
queues       a namespace's queues, and the largest job that they can run
preemption   why a job that waits preempts nobody
"""
