"""`scan` or `reconcile` as a process, with the logs and metrics of a `Proxy`."""

import os
import subprocess

from tests.support.proxy import COMMAND, Proxy
from tests.support.waiting import eventually


class BackgroundProcess(Proxy):
    def __init__(self, command, *flags, **options):
        super().__init__(*flags, tls=False, **options)
        self._command = command
        self._flags = [flag for flag in self._flags if not flag.startswith(("--listen=", "--shutdown-delay="))]

    def __enter__(self):
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [*COMMAND, self._command, *self._flags],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **self._env},
            )
        try:
            self.metrics_port = int(self.wait_for_log("started")["metrics_address"].rpartition(":")[2])
            if self._wait:
                eventually(lambda: self._alive() and self.ready, timeout=60)
        except BaseException:
            self.__exit__()
            raise
        return self
