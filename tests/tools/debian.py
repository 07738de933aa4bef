"""Programs that conda-forge lacks, unpacked from Debian's packages. It needs apt, but not root."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def unpack(package, prefix):
    """Leaves the package's programs in `prefix`/bin. apt checks its signatures, and the system stays as it is."""
    if not shutil.which("apt-get"):
        raise FileNotFoundError(f"{package} is fetched with apt-get; without that, set ADMISSION_PROXY_TOOLS")
    print(f"Fetching {package} from Debian", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "partial").mkdir()
        apt = ["apt-get", "-qq", f"-oDir::State::Lists={folder}", f"-oDir::Cache={folder}", "-oAPT::Sandbox::User=root"]
        for step in (["update"], ["download", package]):
            subprocess.run([*apt, *step], cwd=folder, check=True, stdout=sys.stderr)
        (archive,) = Path(folder).glob("*.deb")
        subprocess.run(["dpkg-deb", "--extract", archive, f"{folder}/files"], check=True)
        shutil.copytree(f"{folder}/files/usr/bin", prefix / "bin", dirs_exist_ok=True)
    (prefix / "installed").touch()
