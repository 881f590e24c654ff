"""The second process's side of `harness.remote`. It needs no torch."""

import json
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any


def serve(requests: Mapping[str, Callable[..., Any]]) -> None:
    """Answer the requests of the first process, until it closes the pipe."""
    with os.fdopen(os.dup(1), "w") as answers:
        # Whatever a peer prints must not pass for an answer.
        os.dup2(2, 1)
        for line in sys.stdin:
            request, *arguments = json.loads(line)
            print(json.dumps(requests[request](*arguments)), file=answers, flush=True)
