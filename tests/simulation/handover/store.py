"""The cluster's objects in one namespace, as lbsync's own slim records, and watches that lag."""

import asyncio
from collections import defaultdict, deque
from itertools import count

from msgspec.structs import replace

NAMESPACE = "shop"


class Store:
    def __init__(self, random):
        self.random = random
        self.loop = asyncio.get_running_loop()
        self.objects = defaultdict(dict)
        """By kind and name."""
        self.listeners = defaultdict(list)
        self.longest_lag = 0.05
        self._numbers = count(1)

    @property
    def now(self):
        return self.loop.time()

    def number(self):
        return next(self._numbers)

    def lag(self):
        return self.random.uniform(0.001, self.longest_lag)

    def all(self, kind):
        return list(self.objects[kind].values())

    def get(self, kind, name):
        return self.objects[kind].get(name)

    def put(self, kind, item, name=None):
        name = name or item.name
        before = self.get(kind, name)
        if item == before:
            return item
        if kind in ("Pod", "Service"):
            item = replace(item, version=str(self.number()) if kind == "Pod" else self.number())
        self.objects[kind][name] = item
        self._tell(kind, before, item)
        return item

    def change(self, kind, name, **fields):
        return self.put(kind, replace(self.get(kind, name), **fields), name)

    def remove(self, kind, name):
        self._tell(kind, self.objects[kind].pop(name), None)

    def on(self, kinds, listener):
        for kind in kinds.split():
            self.listeners[kind].append(listener)

    def _tell(self, kind, before, after):
        for listener in list(self.listeners[kind]):
            listener(before, after)


class Watch:
    def __init__(self, store, kind, sink, on_synced=lambda: None, matches=lambda item: True):
        self.name, self.problem, self.has_tried = kind, "not synced yet", False
        self._store, self._sink, self._on_synced, self._matches = store, sink, on_synced, matches
        self._in_flight = deque()

    async def run(self):
        await asyncio.sleep(self._store.lag())
        self._sink.replace([each for each in self._store.all(self.name) if self._matches(each)])
        self._store.on(self.name, self._send)
        self.problem, self.has_tried = None, True
        self._on_synced()
        try:
            await asyncio.Future()
        finally:
            self._store.listeners[self.name].remove(self._send)
            self._in_flight.clear()

    def _send(self, before, after):
        if after is not None and self._matches(after):
            self._in_flight.append((self._sink.put, after))
        elif before is not None and self._matches(before):
            self._in_flight.append((self._sink.drop, before))
        else:
            return
        self._store.loop.call_later(self._store.lag(), self._deliver)

    def _deliver(self):
        if self._in_flight:
            take, item = self._in_flight.popleft()
            take(item)


class Later:
    """Runs a function a moment after something has changed, once for many changes."""

    def __init__(self, store, kinds, function, lag=None):
        self._store, self._function, self._lag, self._due = store, function, lag or store.lag, False
        store.on(kinds, self.wake)

    def wake(self, *_):
        if not self._due:
            self._due = True
            self._store.loop.call_later(self._lag(), self._run)

    def _run(self):
        self._due = False
        self._function()
