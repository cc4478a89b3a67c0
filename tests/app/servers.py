"""The playground's servers as processes, on loopback. It needs no pytest."""

import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]


class Server:
    """Plain `panel serve app`, or with `arguments`, `pytensor-wgpu serve` or another `program`'s."""

    def __init__(
        self, device, arguments=None, host="127.0.0.1", program=("-m", "pytensor_wgpu"), variables=None
    ):
        with socket.create_server((host, 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"http://{host}:{self.port}/app"
        if arguments is None:
            command = ["-m", "panel", "serve", "app", "--address", host]
            command += ["--allow-websocket-origin", f"{host}:{self.port}"]
        else:
            command = [*program, "serve", *map(str, arguments)]
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, *command, "--port", str(self.port)],
            cwd=ROOT,
            env=os.environ | {"PYTENSOR_WGPU_DEVICE": device} | (variables or {}),
            stdout=self._log,
            stderr=self._log,
        )
        while self.process.poll() is None and not self._is_listening(host):
            time.sleep(0.1)
        assert self.process.poll() is None, self.log

    def _is_listening(self, host):
        with socket.socket() as probe:
            return probe.connect_ex((host, self.port)) == 0

    @property
    def log(self):
        return os.pread(self._log.fileno(), 2**20, 0).decode()

    def link(self):
        """As it is printed, with any access key."""
        while not (found := re.search(r"is at (\S+)", self.log)):
            assert self.process.poll() is None, self.log
            time.sleep(0.05)
        return found[1]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.terminate()
        self.process.wait()
        log = self.log
        self._log.close()
        assert "Traceback" not in log, log[-6000:]
