"""Memory, tasks and file descriptors of each process, and whether they stay level."""

import re
from collections import defaultdict
from pathlib import Path
from statistics import median

from tests.bench.harness import Row

LEVELS = {
    "memory in MB": ("RssAnon:", 1e6 / 1024, median, 3),
    "tasks": ("admission_proxy_tasks", 1, min, 4),
    "file descriptors": ("process_open_fds", 1, median, 10),
}
"""The metric, its unit, its level in a quarter of the run, and how far that may rise from the second to the last.

Faults make peaks, and a leak raises the floor between them. Descriptors have no floor, since an outage closes most.
Nor has memory, which dips by several MB if it is trimmed just then. It leaves out the pages of files, which
the kernel may take back at any time.
"""


class Levels:
    def __init__(self, processes):
        self._processes = processes
        self._samples = defaultdict(list)

    def sample(self):
        for command, process in self._processes.items():
            page = process.get("/metrics").text + Path(f"/proc/{process.process.pid}/status").read_text()
            for name, (metric, unit, *_) in LEVELS.items():
                self._samples[command, name].append(float(re.search(rf"(?m)^{metric}\s+(\S+)", page)[1]) / unit)

    def latest(self):
        return "; ".join(
            "{} {:.1f} MB, {:g} tasks, {:g} files".format(each, *(self._samples[each, name][-1] for name in LEVELS))
            for each in self._processes
        )

    def rows(self):
        for (command, name), values in self._samples.items():
            if quarter := len(values) // 4:
                level, allowed = LEVELS[name][2:]
                early, late = level(values[quarter : 2 * quarter]), level(values[-quarter:])
                measured = f"{level.__name__} {early:.4g}, then {late:.4g}; at most {max(values):.4g}"
                yield Row(f"{command}: {name}", measured, f"rises by {allowed} at most", late - early <= allowed)
