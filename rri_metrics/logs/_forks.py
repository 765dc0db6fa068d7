"""Locks that a forked child never inherits in the middle of another thread's work."""

import os
from contextlib import AbstractContextManager
from threading import RLock


def fork_safe_lock() -> AbstractContextManager[object]:
    """A reentrant lock that `fork` waits for. It lives for ever, so make it at module level."""
    lock = RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock
