import json
from itertools import count

import pytest

from tests.support.audit_events import lines
from tests.support.offline import command, write


class Found(dict):
    def of(self, result, field="name"):
        return sorted(each[field] for each in self["findings"] if each["result"] == result)

    @property
    def totals(self):
        return {result: number for result, number in self["totals"].items() if number}


@pytest.fixture
def impact(tmp_path):
    """Runs the command on objects, or on a log that is given as events or as bytes."""
    numbers = count()

    def file(*documents):
        return write(tmp_path / f"{next(numbers)}.yaml", *documents)

    def run(policies, *flags, objects=(), log=None, baseline=(), output="json"):
        flags = [*flags, *(["--baseline", file(*baseline)] if baseline else ())]
        if log is None:
            flags += ["-r", file(*objects)]
        else:
            (tmp_path / "audit.log").write_bytes(log if isinstance(log, bytes) else lines(*log))
            flags += ["--audit-log", tmp_path / "audit.log"]
        done = command("impact", file(*policies), "-o", output, *flags)
        if output != "json":
            return done
        assert done.out, done.err
        return Found(json.loads(done.out), status=done.status)

    run.file = file
    return run
