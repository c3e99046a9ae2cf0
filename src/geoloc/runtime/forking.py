"""The policy that decides whether parallel maps may fork.

Only the owner of a process knows that no other thread holds a lock, so forking is off until an entry point enables it.
"""

import sys
import threading

_is_enabled = False


def set_forking_enabled(enabled: bool) -> None:
    """Allow or forbid forks. Code that initialises CUDA forbids them, because its context does not survive a fork."""
    global _is_enabled
    _is_enabled = enabled and sys.platform == "linux"  # The system libraries of macOS are not fork-safe.


def can_fork() -> bool:
    """Return whether the calling thread may fork worker processes."""
    # torch may hold a CUDA context, and it releases the GIL anyway.
    return _is_enabled and threading.current_thread() is threading.main_thread() and "torch" not in sys.modules
