"""Presses Ctrl-C during a call. Use it in a process of its own, since it replaces a handler."""

import os
import signal
import threading
import time


def is_stopped_by_ctrl_c(call):
    """Return whether `call` looks for signals several times, and ends when a handler raises."""
    handled = 0

    def handler(*_):
        # Python runs a handler once, however many signals came during a call that never polls.
        nonlocal handled
        handled += 1
        if handled == 3:
            raise KeyboardInterrupt

    def press():
        while handled < 3:
            time.sleep(0.02)
            os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, handler)
    threading.Thread(target=press, daemon=True).start()
    try:
        call()
    except KeyboardInterrupt:
        return True
    handled = 3
    return False
