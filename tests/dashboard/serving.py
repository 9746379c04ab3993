"""The real command, in a process of its own."""

import re
import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def served(*arguments, port=0):
    command = [sys.executable, "-m", "gaugeboard", "serve", *map(str, arguments), f"--port={port}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://\S+", server.stdout.readline())[0]
        finally:
            server.kill()
