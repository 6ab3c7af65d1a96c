"""`bench --hosts`: runs one experiment on several machines at once, over SSH.

The controller is the machine on which the command is typed. It takes a list of hosts and the usual
options of `bench`, and ends with one run from each host in its results folder.

Read `protocol.py` first, and then `controller.py`. The controller also uses `hosts.py`, `remote.py`
and `roster.py`. A host runs `as_host.py`, `job.py` and `worker.py`. Both ends use `order.py`.
"""
