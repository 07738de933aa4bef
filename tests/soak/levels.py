"""Memory, tasks and file descriptors of each process, and whether they stay level."""

import re
from collections import defaultdict
from pathlib import Path
from statistics import median

from tests.bench.harness import Row

LEVELS = {
    "memory in MB": ("RssAnon:", 1e6 / 1024, 3),
    "tasks": ("admission_proxy_tasks", 1, 4),
    "file descriptors": ("process_open_fds", 1, 10),
}
"""The metric, its unit, and how far its median may rise from the second quarter of the run to the last.

The median, since faults make both peaks and dips: an outage ends most watches and closes most descriptors.
Memory leaves out the pages of files, which the kernel may take back at any time.
"""


class Levels:
    def __init__(self, processes):
        self._processes = processes
        self._samples = defaultdict(list)

    def sample(self):
        for command, process in self._processes.items():
            page = process.get("/metrics").text + Path(f"/proc/{process.process.pid}/status").read_text()
            for name, (metric, unit, _) in LEVELS.items():
                self._samples[command, name].append(float(re.search(rf"(?m)^{metric}\s+(\S+)", page)[1]) / unit)

    def latest(self):
        return "; ".join(
            "{} {:.1f} MB, {:g} tasks, {:g} files".format(each, *(self._samples[each, name][-1] for name in LEVELS))
            for each in self._processes
        )

    def rows(self):
        for (command, name), values in self._samples.items():
            if quarter := len(values) // 4:
                *_, allowed = LEVELS[name]
                early, late = median(values[quarter : 2 * quarter]), median(values[-quarter:])
                measured = f"median {early:.4g}, then {late:.4g}; at most {max(values):.4g}"
                yield Row(f"{command}: {name}", measured, f"rises by {allowed} at most", late - early <= allowed)
