"""Spreads a tuning session over the machines of a Dask cluster, a whole problem at a time."""

import dataclasses
import tempfile
import time
from pathlib import Path
from typing import Any

import distributed

from . import command, machine
from .errors import UnsupportedError
from .session import Outcome, Session, Tuning, outcome_of

_POLL_SECONDS = 0.2
_LEAST_SECONDS = 0.3  # of a search
_GRACE = 0.1  # of the budget, for the last answers to come
_MOST_LOSSES = 3  # of one problem, which may be what ends its workers


@dataclasses.dataclass
class _Job:
    outcome: Outcome
    share: float  # of the whole list's time
    least_seconds: float = _LEAST_SECONDS
    losses: int = 0


@dataclasses.dataclass
class _Worker:
    machine: str = ""  # empty until it has answered
    hardware: str = ""
    task: Any = None
    job: _Job | None = None
    seconds: float = 0  # that the job was given
    has_failed: bool = False


class _Dispatcher:
    def __init__(self, client: Any, session: Session, seconds: float, path: Path) -> None:
        self._client, self._session, self._path = client, session, path
        self._end = time.monotonic() + seconds
        self._last_call = self._end + _GRACE * seconds
        self._workers: dict[str, _Worker] = {}  # by address
        self._jobs: dict[str, list[_Job]] = {}  # by hardware, in the list's order
        self._queues: dict[str, list[_Job]] = {}  # the heaviest first
        self._notes: list[str] = []

    def run(self) -> Tuning:
        try:
            while self._advance():
                if tasks := [worker.task for worker in self._workers.values() if worker.task]:
                    try:
                        distributed.wait(tasks, _POLL_SECONDS, "FIRST_COMPLETED")
                    except (TimeoutError, distributed.TimeoutError, distributed.CancelledError):
                        continue
                else:
                    time.sleep(_POLL_SECONDS)
        finally:
            self._client.cancel([worker.task for worker in self._workers.values() if worker.task])
        if not self._jobs:
            raise UnsupportedError(
                f"no worker could tune: {self._notes[-1] if self._notes else 'none came within the budget'}"
            )
        return Tuning([job.outcome for jobs in self._jobs.values() for job in jobs], list(dict.fromkeys(self._notes)))

    def _advance(self) -> bool:
        """Returns whether there is more to wait for."""
        present = self._client.nthreads()
        for address, worker in list(self._workers.items()):
            if worker.task and worker.task.done():
                self._collect(address, worker)
            if address not in present:
                self._lose(address, self._workers.pop(address), "it is gone")
        for address in present:
            if address not in self._workers:
                self._workers[address] = _Worker(task=self._submit(address, "--dry-run"))
        if time.monotonic() < self._end:
            for address, worker in self._workers.items():
                self._assign(address, worker)
        if any(worker.task for worker in self._workers.values()):
            return time.monotonic() < self._last_call
        have_all_failed = bool(self._workers) and all(worker.has_failed for worker in self._workers.values())
        return time.monotonic() < self._end and not have_all_failed and (not self._jobs or any(self._queues.values()))

    def _submit(self, address: str, *flags: str) -> Any:
        records = self._path.read_bytes()
        return self._client.submit(machine.ask, self._session, records, *flags, workers=[address], pure=False)

    def _assign(self, address: str, worker: _Worker) -> None:
        others = self._workers.values()
        queue = self._queues.get(worker.hardware)
        if not queue or worker.has_failed or any(other.job and other.machine == worker.machine for other in others):
            return
        alike = [other for other in others if other.hardware == worker.hardware and not other.has_failed]
        left = self._end - time.monotonic()
        # Those under way have had some of their time already.
        shares = sum(job.share for job in queue) + sum(other.job.share / 2 for other in alike if other.job)
        job = queue.pop(0)
        fair = left * len({other.machine for other in alike}) * job.share / shares
        if job.least_seconds <= left:
            worker.job, worker.seconds = job, min(max(fair, job.least_seconds), left)
            worker.task = self._submit(address, f"--only={job.outcome.problem}", f"--budget={worker.seconds}")

    def _collect(self, address: str, worker: _Worker) -> None:
        try:
            answer = worker.task.result(timeout=10)
        except Exception as error:  # whatever a worker's Python raises comes here
            self._lose(address, worker, str(error) or type(error).__name__)
            return
        job, worker.task, worker.job = worker.job, None, None
        if job is None:
            self._enlist(worker, answer)
            return
        self._save(answer["added"])
        (result,) = answer["results"]
        job.outcome = outcome_of(result, worker.hardware)
        if result.get("lacked_time"):
            job.least_seconds = 2 * worker.seconds
            self._queues[worker.hardware].insert(0, job)
        else:
            self._notes += answer["notes"]

    def _enlist(self, worker: _Worker, answer: dict[str, Any]) -> None:
        worker.machine, worker.hardware = answer["machine"], answer["hardware"]
        if worker.hardware in self._jobs:
            return
        unreached = {"cause": "the budget did not reach it"}
        results = [result if "record" in result else unreached | result for result in answer["results"]]
        jobs = [_Job(outcome_of(result, worker.hardware), result["share"]) for result in results]
        self._jobs[worker.hardware] = jobs
        self._queues[worker.hardware] = sorted((j for j in jobs if not j.outcome.record), key=lambda job: -job.share)
        self._notes += answer["notes"]

    def _lose(self, address: str, worker: _Worker, cause: str) -> None:
        if not worker.task:
            return
        self._notes.append(f"{address} dropped out: {cause}")
        self._client.cancel([worker.task])
        job, worker.task, worker.job, worker.has_failed = worker.job, None, None, True
        if job:
            job.losses += 1
            job.outcome = dataclasses.replace(job.outcome, cause=f"its worker dropped out: {cause}")
            if job.losses < _MOST_LOSSES:
                self._queues[worker.hardware].insert(0, job)

    def _save(self, records: bytes) -> None:
        with tempfile.NamedTemporaryFile(prefix="convjit-") as file:
            file.write(records)
            file.flush()
            command.ask("db", "merge", file.name, f"--output={self._path}")


def tune_on(client: Any, session: Session, budget: float | str, path: Path) -> Tuning:
    # A bad list, budget or file fails here, and not on each worker. This machine need not have their hardware.
    local = Session(session.listed, tuple(flag for flag in session.flags if flag.startswith("--set=")))
    seconds = local.ask("--dry-run", f"--budget={budget}", f"--db={path}")["budget"]
    return _Dispatcher(client, session, seconds, path).run()
