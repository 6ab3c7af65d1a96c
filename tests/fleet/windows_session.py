"""Runs in Windows Python, as a session of Windows' sshd: its end kills the processes in its job.

It starts one ordinary child and one detached child. Each writes a file if it outlives the session.
"""

import ctypes
import subprocess
import sys
from pathlib import Path

from twinbench.fleet.job import start_detached

KILL_ON_JOB_CLOSE, BREAKAWAY_OK, EXTENDED_LIMITS = 0x2000, 0x800, 9
WAIT = """
import pathlib, sys, time
for _ in range(1200):
    if pathlib.Path("ended").exists():
        sys.exit(pathlib.Path(sys.argv[1]).touch())
    time.sleep(0.1)
"""

kernel32 = ctypes.windll.kernel32
job = ctypes.c_void_p(kernel32.CreateJobObjectW(None, None))
limits = (ctypes.c_uint32 * 36)()  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION
limits[4] = KILL_ON_JOB_CLOSE | BREAKAWAY_OK
assert kernel32.SetInformationJobObject(job, EXTENDED_LIMITS, limits, ctypes.sizeof(limits))
assert kernel32.AssignProcessToJobObject(job, ctypes.c_void_p(-1))
with open("output", "wb") as output:
    subprocess.Popen([sys.executable, "-c", WAIT, "ordinary"], stdout=output, stderr=output)
    start_detached([sys.executable, "-c", WAIT, "detached"], output, Path())
