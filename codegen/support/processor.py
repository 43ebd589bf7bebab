"""What this machine's own processor can run."""

import platform
import re
from collections.abc import Iterable
from pathlib import Path

_CPU_INFO = Path("/proc/cpuinfo")


def is_linux_on(machine: str, features: Iterable[str]) -> bool:
    """`machine` is as `uname -m` prints it, and `features` are as /proc/cpuinfo lists them."""
    if (platform.system(), platform.machine()) != ("Linux", machine) or not _CPU_INFO.is_file():
        return False
    cores = re.findall(r"^Features\s*:(.*)", _CPU_INFO.read_text("utf-8"), re.MULTILINE)
    return bool(cores) and all(set(features) <= set(core.split()) for core in cores)
