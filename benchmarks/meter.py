"""`meter.py SECONDS LOG COMMAND...` prints the status, CPU time and peak memory of the command.

A process starts with its parent's peak memory, so the parent must be as small as this one.
"""

import os
import signal
import subprocess
import sys

if __name__ == "__main__":
    seconds, log, *command = sys.argv[1:]
    with open(log, "wb") as sink:
        child = subprocess.Popen(command, stdout=sink, stderr=sink, process_group=0)
    for number in (signal.SIGALRM, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os.killpg(child.pid, signal.SIGKILL))
    signal.alarm(int(seconds))
    _, status, usage = os.wait4(child.pid, 0)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, peak)
