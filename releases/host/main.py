"""Put the app host's parts together, and take them apart."""

import time

from ocxlib import paths
from ocxlib.retries import attempt

from . import control, pool, sockets
from .instance import Instance
from .reconciler import Reconciler
from .router import Router
from .switcher import Switcher

_TICK_SECONDS, _RESTING_TICK_SECONDS = 1, 5


class AppHost:
    def __init__(self, types: dict[str, type[Instance]], idle_seconds: float) -> None:
        """The caller holds the lock `apps`."""
        self.reconciler = Reconciler(types, idle_seconds)
        pool.remove_leftovers()
        self._router, self._is_stopped = Router(self.reconciler), False
        calls = control.Calls(self.reconciler, Switcher(self.reconciler), self._router.access)
        attempt(self.reconciler.reconcile)
        self._questions = sockets.HttpServer(paths.socket("apps"), self._router.handle)
        self._control = control.Server(calls)

    def run(self) -> None:
        """Until `stop`."""
        try:
            while not self._is_stopped:
                self.reconciler.woken.clear()
                tick = _RESTING_TICK_SECONDS if attempt(self.reconciler.reconcile) else _TICK_SECONDS
                # On the clock's multiples, so that a scheduled command starts as its minute begins.
                self.reconciler.woken.wait(0 if self._is_stopped else tick - time.time() % tick)
        finally:
            self._control.close()
            self._questions.close()
            self.reconciler.close()
            sockets.wait_for(self._router.access.close())

    def stop(self) -> None:
        self._is_stopped = True
        self.reconciler.woken.set()
