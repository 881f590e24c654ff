"""Real processes that form a gloo group over loopback, and run what a test sends them."""

import multiprocessing
import os
import time
from datetime import timedelta
from multiprocessing import connection

import torch
import torch.distributed as dist

PATIENCE = 60


def _serve(rank, size, store, pipe):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1 + rank % 2)
    dist.init_process_group("gloo", store, timedelta(seconds=2 * PATIENCE), size, rank)
    while job := pipe.recv():
        try:
            torch.manual_seed(0)
            pipe.send((job[0](*job[1:]), None))
        except Exception as error:
            pipe.send((None, error))


class Ranks:
    def __init__(self, size, folder):
        context = multiprocessing.get_context("spawn")
        self.size, self._pipes, self._processes = size, [], []
        for rank in range(size):
            ours, theirs = context.Pipe()
            arguments = rank, size, (folder / "store").as_uri(), theirs
            self._processes.append(context.Process(target=_serve, args=arguments, daemon=True))
            self._processes[-1].start()
            theirs.close()
            self._pipes.append(ours)

    def outcomes(self, *job):
        """Give `(result, error)` of `function(*arguments)` on each rank."""
        for pipe in self._pipes:
            pipe.send(job)
        answers, deadline = {}, time.monotonic() + PATIENCE
        while waiting := [pipe for pipe in self._pipes if pipe not in answers]:
            ready = connection.wait(waiting, deadline - time.monotonic())
            if not ready:
                self.close()
            assert ready, f"a rank hangs, and the others gave {list(answers.values())}"
            for pipe in ready:
                try:
                    answers[pipe] = pipe.recv()
                except EOFError as error:
                    answers[pipe] = None, error
        return [answers[pipe] for pipe in self._pipes]

    def run(self, *job):
        results, errors = zip(*self.outcomes(*job), strict=True)
        for error in filter(None, errors):
            raise error
        return list(results)

    def close(self):
        for process in self._processes:
            process.kill()
            process.join()
