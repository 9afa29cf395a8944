import concurrent.futures
import itertools
import json
import os
import signal
import time
from pathlib import Path

import distributed
import psutil
import pytest

import convjit
from convjit.command import BUNDLED

PROBLEMS = [f"conv input=1x8x{10 + i}x16 filters=16 kernel=3" for i in range(4)]


def records():
    return [json.loads(line) for line in Path("db").read_text().splitlines()] if Path("db").exists() else []


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


@pytest.fixture
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=2, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, **settings
        ) as cluster,
        distributed.Client(cluster) as connected,
    ):
        yield connected


def equip(client, address, script, machine=None):
    """Has a worker run a script in place of the command, and perhaps pass for another machine."""
    path = Path(f"command{address.rpartition(':')[2]}").absolute()
    path.write_text(f"#!/bin/sh\ncd '{path.parent}'\nconvjit='{BUNDLED}'\n{script}\n")
    path.chmod(0o755)

    def on_worker():
        import convjit.machine

        os.environ["CONVJIT_COMMAND"] = str(path)
        if machine:
            convjit.machine.identity = lambda: machine

    client.run(on_worker, workers=[address])


def test_records_are_saved_loaded_and_resumed():
    Path("list").write_text(f"first: {PROBLEMS[0]}\n")
    (outcome,) = convjit.tune("list", "1s", "db", keys="layout=nhwc", threads=1).outcomes
    assert (outcome.name, outcome.is_resumed, [outcome.record]) == ("first", False, records())
    assert outcome.speedup >= 1
    assert convjit.compile(f"{PROBLEMS[0]} layout=nhwc", threads=1).origin.startswith("record")
    assert convjit.tune({"first": f"{PROBLEMS[0]} layout=nhwc"}, 1, "db", threads=1).outcomes[0].is_resumed


def test_without_a_file_records_are_still_loaded():
    assert "x  conv input=" in str(convjit.tune(PROBLEMS[0], 1))
    assert convjit.compile(PROBLEMS[0]).origin.startswith("record")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([PROBLEMS[0], "conv input=1"],), "^problems:2: "),
        ((PROBLEMS, "soon"), "--budget"),
        (("absent",), "cannot read"),
        ((PROBLEMS, 1, "no/db"), "no/db"),
    ],
)
def test_errors_name_their_cause(arguments, message):
    with pytest.raises(convjit.InvalidError, match=message):
        convjit.tune(*arguments)


def test_a_machine_measures_one_problem_at_a_time_even_for_two_sessions(client):
    for address in client.nthreads():
        equip(client, address, 'echo start >>log; "$convjit" "$@"; echo end >>log')
    with concurrent.futures.ThreadPoolExecutor() as pool:
        halves = list(
            pool.map(lambda part: convjit.tune(part, 8, "db", client, threads=1), (PROBLEMS[:2], PROBLEMS[2:]))
        )
    events = Path("log").read_text().split()
    assert all(first != second for first, second in itertools.pairwise(events))
    saved = sorted(record["problem"] for record in records())
    assert len(saved) >= 2
    assert saved == [outcome.problem for half in halves for outcome in half.outcomes if outcome.record]


def test_unlike_hardware_is_kept_apart_and_resumes(client):
    for address, cpu in zip(client.nthreads(), ("haswell", "sapphirerapids"), strict=True):
        equip(client, address, f'exec "$convjit" "$@" --cpu {cpu}', machine=cpu)
    convjit.tune(PROBLEMS, 8, "db", client, threads=1)
    found = [(record["problem"], record["hardware"]["l2_bytes"] >> 10) for record in records()]
    assert sorted(found) == list(itertools.product(PROBLEMS, (256, 2048)))
    assert [outcome.is_resumed for outcome in convjit.tune(PROBLEMS, 60, "db", client, threads=1).outcomes] == [
        True
    ] * 8


def test_a_lost_workers_problem_is_done_again(client):
    for address in client.nthreads():
        equip(client, address, 'case "$*" in *--only*) echo $PPID $$ >>started;; esac; exec "$convjit" "$@"')
    with concurrent.futures.ThreadPoolExecutor() as pool:
        session = pool.submit(convjit.tune, PROBLEMS, 14, "db", client, threads=1)
        wait_for(records)
        worker, tuner = map(int, wait_for(lambda: Path("started").read_text().splitlines()[1:])[0].split())
        assert len(records()) == 1  # saved before the session's end
        orphan = psutil.Process(tuner)
        os.kill(worker, signal.SIGKILL)
        tuning = session.result()
    assert sorted(record["problem"] for record in records()) == PROBLEMS
    assert all(outcome.record for outcome in tuning.outcomes)
    assert any("dropped out" in note for note in tuning.notes)
    assert not orphan.is_running() or orphan.status() == psutil.STATUS_ZOMBIE


def test_workers_that_cannot_tune_say_why(client):
    for address in client.nthreads():
        equip(client, address, "echo no licence >&2; exit 1")
    with pytest.raises(convjit.UnsupportedError, match=r"no worker could tune.*no licence"):
        convjit.tune(PROBLEMS, 60, "db", client)
