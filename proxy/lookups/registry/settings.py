"""The settings of image verification."""

import os
from dataclasses import dataclass
from pathlib import Path

from proxy.settings.definition import setting


def _mirror(text: str) -> str:
    from proxy.egress.rules.url import parse_url

    return str(parse_url(text))


@dataclass(frozen=True)
class RegistrySettings:
    """Image registries"""

    registry_credentials: tuple[Path, ...] = setting(
        (),
        "a Docker config file, read again when it changes; default $DOCKER_CONFIG/config.json",
        parse=Path,
        metavar="FILE",
    )
    use_pull_secrets: bool = setting(False, "also log in with a Pod's imagePullSecrets; needs the right to get Secrets")
    trusted_root: Path | None = setting(
        None, "a Sigstore trusted_root.json, in place of the public one that is built in", parse=Path, metavar="FILE"
    )
    tuf_mirror: str = setting(
        "",
        "refresh the trusted root from this TUF repository, such as https://tuf-repo-cdn.sigstore.dev",
        parse=_mirror,
        metavar="URL",
    )
    tuf_root: Path | None = setting(
        None, "the root.json of tuf-mirror, if that is not the public Sigstore's", parse=Path, metavar="FILE"
    )


def default_credentials(fallback: Path | None = None) -> tuple[Path, ...]:
    """The Docker config in the folder that $DOCKER_CONFIG names, or else in `fallback`, if there is one."""
    folder = os.environ.get("DOCKER_CONFIG") or fallback
    return (Path(folder, "config.json"),) if folder and Path(folder, "config.json").is_file() else ()
