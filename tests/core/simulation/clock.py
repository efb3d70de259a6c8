"""Virtual time, in whole microseconds as PostgreSQL has it."""

import heapq
import itertools
import math


class Clock:
    def __init__(self):
        self.now = 1.0
        self._events = []
        self._order = itertools.count()

    def after(self, seconds, action, *arguments):
        at = math.ceil((self.now + seconds) * 1e6) / 1e6
        heapq.heappush(self._events, (at, next(self._order), action, arguments))

    def run_until(self, end):
        while self._events and self._events[0][0] <= end:
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        self.now = end
