"""A Dask cluster, as a source of runners."""

import logging
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

import dask.config
from distributed import Client, KilledWorker
from distributed.comm.core import CommClosedError
from distributed.utils import silence_logging_cmgr

from specrun.backends.base import BackendInfo
from specrun.engine.cluster import host
from specrun.engine.cluster.shipping import kernel_sources, pack, shipped_backend
from specrun.engine.judge import Task
from specrun.errors import BackendUnavailableError, UsageError
from specrun.judging.result import Result
from specrun.version import __version__

_CONNECT_SECONDS = 10
_WORKERLESS_SECONDS = 60
"""How long a cluster may have no worker, at the start or later."""


class Cluster:
    """One run's connection to a scheduler."""

    def __init__(self, address: str, timeout: float) -> None:
        self.address, self.timeout, self.run = address, timeout, uuid.uuid4().hex
        # Data files travel as a task's arguments, which outlive any worker; Dask would warn of their size.
        dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"})
        connect: Any = Client
        with ExitStack() as stack:
            # Dask logs a traceback for each attempt to reach a lost scheduler. Its errors reach us as exceptions too.
            stack.enter_context(silence_logging_cmgr(logging.CRITICAL))
            try:
                self._client = connect(address, timeout=_CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError) as error:
                raise UsageError(f"cannot reach the Dask scheduler at {address}: {error}") from None
            stack.callback(self._client.close)
            self._closing = stack.pop_all()

    def threads(self) -> int:
        """How many batches it can run at once."""
        with self._explaining():
            return max(sum(self._client.nthreads().values()), 1)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except KilledWorker, UsageError:
            raise
        except Exception as error:
            is_lost = self._client.status != "running" or isinstance(error, CancelledError | CommClosedError)
            cause = "the connection to its scheduler was lost" if is_lost else repr(error)
            raise BackendUnavailableError(f"the Dask cluster at {self.address} failed: {cause}") from error

    def carry_out(self, order: host.Order) -> tuple[BackendInfo, list[Result]] | None:
        """Dask gives the order to another worker if its own dies, and raises `KilledWorker` if several do."""
        with self._explaining():
            future = self._client.submit(host.carry_out, order, key=f"specrun-{uuid.uuid4().hex}")
            staffed = time.monotonic()
            while time.monotonic() - staffed < _WORKERLESS_SECONDS:
                with suppress(TimeoutError):
                    return future.result(timeout=2)  # type: ignore[no-any-return]
                staffed = time.monotonic() if self._client.nthreads() else staffed
        raise BackendUnavailableError(f"the Dask cluster at {self.address} had no worker for {_WORKERLESS_SECONDS} s")

    def close(self) -> None:
        """End the run's workers on all hosts, and disconnect."""
        # Where this fails, the hosts clear up by themselves a little later.
        with suppress(Exception):
            if self._client.status == "running":
                self._client.run(host.clear, self.run, on_error="ignore")
        self._closing.close()


class ClusterRunner:
    """Keeps one batch at a time on the cluster, wherever Dask puts it."""

    def __init__(self, cluster: Cluster, backend: str) -> None:
        self._cluster, self._backend, self._sources = cluster, backend, kernel_sources(backend)
        self._info: BackendInfo | None = None

    def _carry_out(self, batch: Sequence[Task]) -> tuple[BackendInfo, list[Result]]:
        packed, data = pack(batch)
        name = shipped_backend(self._backend) if self._sources else self._backend
        settings = self._cluster.run, __version__, name, bool(self._sources), self._cluster.timeout
        order = host.Order(*settings, packed, (*self._sources, *data))
        if (answer := self._cluster.carry_out(order)) is None:
            try:
                files = {**self._sources, **{name: path.read_bytes() for name, path in data.items()}}
            except OSError as error:
                raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
            answer = self._cluster.carry_out(order._replace(files=files))
        assert answer is not None
        return answer

    def info(self) -> BackendInfo:
        self._info = self._info or replace(self._carry_out([])[0], name=self._backend)
        return self._info

    def run(self, batch: Sequence[Task]) -> Iterator[Result]:
        try:
            results = self._carry_out(batch)[1]
        except KilledWorker:
            message = "each Dask worker that was given it died"
            results = list(self.run(batch[:1])) if batch[1:] else [Result(batch[0].id, "", "crashed", message)]
        return (replace(result, backend=self._backend) for result in results)

    def close(self) -> None:
        pass
