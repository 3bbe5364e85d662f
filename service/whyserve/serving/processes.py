"""Other processes on this machine."""

import psutil


def is_alive(pid: int) -> bool:
    """A process that has ended counts as dead before its parent has collected it."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
