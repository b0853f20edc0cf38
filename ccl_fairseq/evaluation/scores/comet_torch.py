"""The build of torch for COMET's environment: the one in use here, which is known to suit this machine."""

import logging
import subprocess
from importlib.metadata import version

from ...errors import CCLError

logger = logging.getLogger(__name__)


def install_torch(pip_install: list[str], chosen: str | None) -> str:
    """The requirement that was met. A tag such as +cu126 or +rocm6.4 names the hardware that a build drives."""
    own = f"torch=={version('torch')}"
    untagged, _, tag = own.partition("+")
    if subprocess.run([*pip_install, chosen or own]).returncode == 0:
        return chosen or own
    if chosen is None and tag == "cpu":
        logger.warning("pip cannot install %s, so COMET gets %s, which is larger and runs on a CPU too.", own, untagged)
        return install_torch(pip_install, untagged)
    if chosen is None and tag:
        raise CCLError(
            f"pip could not install {own}, the build in use here. Set PIP_EXTRA_INDEX_URL to the index that it came "
            f"from, or accept another build with --torch {untagged}"
        )
    raise CCLError(f"pip could not install {chosen or own}; its message is above.")
