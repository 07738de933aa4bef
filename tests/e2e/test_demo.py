import signal
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

from tests.tools.programs import ROOT


def test_the_demo_shows_a_denial_and_a_mutation_and_cleans_up():
    with subprocess.Popen(
        [sys.executable, "-m", "tests.tools.demo"], cwd=ROOT, stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            output = "".join(takewhile(lambda line: "Ctrl-C" not in line, demo.stdout))
            assert "Each Pod needs a team label." in output.partition("is denied")[2]
            assert '{"created-by":"admin"}' in output
            kubeconfig = Path(output.partition("KUBECONFIG=")[2].splitlines()[0])
            assert kubeconfig.exists()
        finally:
            demo.send_signal(signal.SIGINT)
    assert demo.returncode == 0
    assert not kubeconfig.parent.exists()
