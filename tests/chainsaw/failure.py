"""How an operation fails, and how it is tried again."""

import time


class StepFailure(Exception):
    """A step did not do what the test expects."""


class FinalFailure(StepFailure):
    """A failure that trying again would only hide."""


def retry(attempt, timeout):
    deadline, pause = time.monotonic() + timeout, 0.02
    while True:
        late = time.monotonic() > deadline
        try:
            return attempt()
        except StepFailure as failure:
            if late or isinstance(failure, FinalFailure):
                raise
        time.sleep(pause := min(pause * 1.5, 0.3))
