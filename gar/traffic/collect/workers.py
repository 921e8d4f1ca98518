"""Threads that work through the jobs. They need no event loop, so a notebook's is no hindrance."""

from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue
from threading import Event, Thread
from typing import TypeVar

T = TypeVar("T")


def work_through(
    jobs: Sequence[T],
    do: Callable[[T], None],
    workers: int,
    stop: Event,
    progress: Callable[[int, int], None],
    say: Callable[[str], None],
) -> None:
    """Until all are done, one raises, or Ctrl-C. It waits for the jobs under way, until a second Ctrl-C."""
    waiting, done, errors = SimpleQueue[T](), list[T](), list[BaseException]()
    for job in jobs:
        waiting.put(job)

    def work(ended: Event) -> None:
        try:
            while not stop.is_set():
                do(job := waiting.get_nowait())
                done.append(job)
        except Empty:
            pass
        except Exception as error:
            errors.append(error)
            stop.set()
        finally:
            ended.set()

    # Thread.join, once interrupted, takes a running thread for finished.
    ends, shown = list[Event](), -1
    try:
        for _ in range(min(workers, len(jobs))):
            Thread(target=work, args=[ended := Event()], daemon=True).start()
            ends.append(ended)
        for ended in ends:
            while not ended.wait(0.2):
                if shown < (shown := 100 * len(done) // len(jobs)):
                    progress(len(done), len(jobs))
    except BaseException:
        stop.set()
        try:
            say("Stopping. Waiting for the calls in flight: press Ctrl-C again to lose them.")
        finally:
            for ended in ends:
                ended.wait()
        raise
    if errors:
        raise errors[0]
    progress(len(done), len(jobs))
