"""No process that a test starts can hold the run up for ever."""

import subprocess
import sys

from tests.helpers import stop

DEAF = """
import signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print(flush=True)
time.sleep(60)
"""


def test_a_process_that_ignores_the_request_is_stopped():
    with subprocess.Popen(
        [sys.executable, "-Sc", DEAF], stdout=subprocess.PIPE
    ) as deaf:
        deaf.stdout.readline()
        stop(deaf, patience=0.05)
        assert deaf.returncode not in (None, 0)
