"""Runs three copies of Weir on three brokers through faults, and checks what they published."""

import argparse
import json
import os
import random
import shutil
import signal
import sys
import tempfile
from contextlib import closing, suppress
from dataclasses import asdict
from pathlib import Path

import checks
import faults
import sabotage
from supervisor import Failure, Supervisor
from world import World

LONGEST_RUN = 600


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seed",
        type=int,
        default=random.randrange(1_000_000),
        help="picks the load, the order of the faults and their victims",
    )
    parser.add_argument(
        "--only",
        action="append",
        choices=faults.FAULTS,
        metavar="FAULT",
        help=f"may be repeated; one of {', '.join(faults.FAULTS)}",
    )
    parser.add_argument(
        "--sabotage",
        action="store_true",
        help="in place of the faults, break each guarantee and see that its check fails",
    )
    parser.add_argument("--keep", action="store_true", help="keep the logs of a run that passes")
    return parser.parse_args()


def report(supervisor, seen, among):
    """Says whether there is any complaint."""
    (supervisor.logs / "evidence.json").write_text(json.dumps(asdict(seen)))
    verdict = checks.verdict(seen, among)
    for name, complaints in verdict.items():
        supervisor.say(f"{name}: {len(complaints)}")
        for complaint in complaints[:5]:
            supervisor.say(f"  {complaint[:300]}")
    return bool(verdict)


def run(world, options):
    supervisor = world.supervisor
    try:
        world.start()
        faults.inflict(world, options.only or ([] if options.sabotage else list(faults.FAULTS)))
        world.come_to_rest()
    except Failure:
        # The load or Redis may not be there to give evidence.
        with suppress(AttributeError, ValueError):
            report(supervisor, world.evidence(), checks.LASTING)
        raise
    seen = world.evidence_read_anew()
    if report(supervisor, seen, checks.ALL):
        raise Failure("a guarantee is broken")
    topics = ("overrides", "metrics", "dead-letters", "alarms")
    totals = ", ".join(f"{len(seen.inputs(topic))} {topic}" for topic in topics)
    repeats = len(seen.calls) - len(set(seen.calls))
    supervisor.say(f"{len(checks.ALL)} checks hold: {totals}; {repeats} calls were repeated")
    if options.sabotage:
        sabotage.commit_all(world)


def interrupt(number, _):
    raise Failure(f"it took {LONGEST_RUN} s" if number == signal.SIGALRM else "it was interrupted")


def data_folder():
    """In memory if there is room, since three brokers on one disk would wait for each other."""
    has_room = os.access("/dev/shm", os.W_OK) and shutil.disk_usage("/dev/shm").free > 2 << 30
    return tempfile.TemporaryDirectory(prefix="weir-chaos.", dir="/dev/shm" if has_room else None)


def main():
    options = arguments()
    for number in (signal.SIGALRM, signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, interrupt)
    signal.alarm(LONGEST_RUN)
    logs = Path(tempfile.mkdtemp(prefix="weir-chaos-logs."))
    with data_folder() as data, closing(Supervisor(logs, Path(data))) as supervisor:
        supervisor.say(f"seed {options.seed}, logs in {logs}")
        try:
            with closing(World(supervisor, options.seed)) as world:
                run(world, options)
        except Failure as failure:
            supervisor.say(f"FAILED with seed {options.seed}: {failure}\nThe logs are in {logs}")
            return 1
        supervisor.say("passed")
    if not options.keep:
        shutil.rmtree(logs)
    return 0


if __name__ == "__main__":
    sys.exit(main())
