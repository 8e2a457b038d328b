"""What runs inside a Dask worker. It keeps specrun's own workers, so that a crash or a hang still costs one case."""

import shutil
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from distributed import get_worker

from specrun.backends.base import BackendInfo
from specrun.engine.cluster.shipping import unpack
from specrun.engine.worker import Worker
from specrun.errors import UsageError
from specrun.judging.result import Result
from specrun.version import __version__

_IDLE_SECONDS = 60.0
"""After this long without a batch a run's workers and files go, in case its client has died."""


class Order(NamedTuple):
    run: str
    """Tells one client's run from another's."""
    version: str
    backend: str
    is_file: bool
    """Whether the backend's name is a path among the files."""
    timeout: float
    batch: bytes
    needed: tuple[str, ...]
    """The files that the backend and the batch name."""
    files: Mapping[str, bytes] = {}


class _Site:
    """One run's files and workers on this Dask worker."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="specrun-", dir=get_worker().local_directory))
        self.idle: dict[str, list[Worker]] = {}
        self.busy: set[Worker] = set()
        self.expiry: threading.Timer | None = None


_sites: dict[str, _Site] = {}
_lock = threading.RLock()


def carry_out(order: Order) -> tuple[BackendInfo, list[Result]] | None:
    """The results of one or more tasks from the start of the batch; None if files must be sent first."""
    if order.version != __version__:
        raise UsageError(f"the cluster has specrun {__version__}, and this machine {order.version}")
    with _lock:
        site = _sites[order.run] = _sites.get(order.run) or _Site()
        _expire_later(order.run, site)
        for name, data in order.files.items():
            if not (path := site.folder / name).exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
        if not all((site.folder / name).exists() for name in order.needed):
            return None
        idle = site.idle.setdefault(order.backend, [])
        backend = f"{site.folder}/{order.backend}" if order.is_file else order.backend
        # Dask gives each of its threads one core.
        site.busy.add(worker := idle.pop() if idle else Worker(backend, 1, order.timeout))
    try:
        info, batch = worker.info(), unpack(order.batch, site.folder)
        return info, list(worker.run(batch)) if batch else []
    finally:
        with _lock:
            site.busy.discard(worker)
            idle.append(worker)
            _expire_later(order.run, site)


def _expire_later(run: str, site: _Site) -> None:
    if site.expiry is not None:
        site.expiry.cancel()
    site.expiry = threading.Timer(_IDLE_SECONDS, _expire, [run])
    site.expiry.daemon = True
    site.expiry.start()


def _expire(run: str) -> None:
    with _lock:
        if run in _sites and not _sites[run].busy:
            clear(run)


def clear(run: str) -> None:
    """End a run's workers, and delete its files."""
    with _lock:
        if (site := _sites.pop(run, None)) is None:
            return
        workers = [*site.busy, *(worker for idle in site.idle.values() for worker in idle)]
    for worker in workers:
        worker.close()
    shutil.rmtree(site.folder, ignore_errors=True)
