"""One update from a TUF repository. The library opens no socket: every download is handed to it."""

from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from tuf.api.exceptions import DownloadError, DownloadHTTPError, RepositoryError
from tuf.ngclient.fetcher import FetcherInterface
from tuf.ngclient.updater import Updater

from proxy.egress.client import CallFailed
from proxy.egress.guard import EgressRefused
from proxy.signatures.reading import Rejected


class _GivenFetcher(FetcherInterface):
    def __init__(self, download: Callable[[str], bytes | None]) -> None:
        self._download = download

    def _fetch(self, url: str) -> Iterator[bytes]:
        content = self._download(url)
        if content is None:
            raise DownloadHTTPError("not found", 404)
        return iter([content])


def update(mirror: str, root: bytes, download: Callable[[str], bytes | None]) -> tuple[bytes, bytes]:
    """The repository's `trusted_root.json` and its newest `root.json`, both verified from `root`. It blocks."""
    try:
        with TemporaryDirectory(prefix="admission-proxy-") as folder:
            targets = f"{mirror.rstrip('/')}/targets/"
            updater = Updater(folder, mirror, folder, targets, _GivenFetcher(download), bootstrap=root)
            target = updater.get_targetinfo("trusted_root.json")
            if target is None:
                raise Rejected("the TUF repository has no trusted_root.json")
            return Path(updater.download_target(target)).read_bytes(), Path(folder, "root.json").read_bytes()
    except DownloadError as error:
        if isinstance(error.__cause__, CallFailed | EgressRefused):
            raise error.__cause__ from None
        if isinstance(error.__cause__, TimeoutError):
            raise CallFailed("the TUF repository did not answer in time") from None
        raise Rejected("the TUF repository lacks a file, or one is too large") from None
    except RepositoryError as error:
        raise Rejected(f"the TUF repository could not be verified ({type(error).__name__})") from None
    except OSError as error:
        raise Rejected(f"TUF needs a temporary folder to write in: {error.strerror}") from None
