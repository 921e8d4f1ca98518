"""Requests that arrive together are estimated and committed together, which costs far less."""

import asyncio
from collections import defaultdict
from typing import Any

from gar.service.cascades import OpenCascades
from gar.service.routing import Answer, Placed, Request, Way, answers, placed
from gar.traffic import Traffic


class Batcher:
    """Gathers the requests of one turn of the event loop. It never waits for more to come."""

    def __init__(self, cascades: OpenCascades) -> None:
        self._cascades = cascades
        self._waiting: list[tuple[Request, asyncio.Future[Answer]]] = []
        self._tasks: set[asyncio.Task] = set()  # The loop does not hold them.

    def route(self, traffic: Traffic, request: Request) -> asyncio.Future[Answer]:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            self._tasks.add(task := loop.create_task(self._flush(traffic)))
            task.add_done_callback(self._tasks.discard)
        self._waiting.append((request, answer := loop.create_future()))
        return answer

    async def _flush(self, traffic: Traffic) -> None:
        waiting, self._waiting = [one for one in self._waiting if not one[1].cancelled()], []
        try:
            if names := [name for request, _ in waiting for name in request.names]:
                await traffic.synced(names=names)
            results = self._decide(traffic, [request for request, _ in waiting])
            await traffic.synced()
        except Exception as error:
            results = [error] * len(waiting)
        for (_, answer), result in zip(waiting, results, strict=True):
            if not answer.cancelled():
                (answer.set_exception if isinstance(result, Exception) else answer.set_result)(result)

    def _decide(self, traffic: Traffic, requests: list[Request]) -> list[Any]:
        """An answer or an error for each."""
        traffic.refresh()
        results: list[Any] = [None] * len(requests)
        groups: dict[Way, dict[int, Placed]] = defaultdict(dict)
        for i, request in enumerate(requests):
            try:
                one = placed(traffic, request)
                groups[one.way][i] = one
            except Exception as error:
                results[i] = error
        for group in groups.values():
            for i, result in zip(group, self._answers(traffic, list(group.values())), strict=True):
                results[i] = result
        return results

    def _answers(self, traffic: Traffic, alike: list[Placed]) -> list[Any]:
        try:
            return answers(traffic, self._cascades, alike)
        except Exception as error:  # Only the request at fault may fail.
            return [error] if len(alike) == 1 else [self._answers(traffic, [one])[0] for one in alike]
