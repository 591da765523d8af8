"""One lit test under gpulane, in one of lit's worker processes.

If all of its GPU steps go through the hook, they take their own lanes. Any other test runs whole
in one lane. Either way the hook's journal is kept beside the result, for gpulane to judge both.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import json
import os
import pickle
import re
import signal
import socket
import threading
import time
import traceback
from typing import Any, NoReturn

import lit.formats
import lit.Test
import lit.TestRunner

# Words that come before a command's program, as in `env A=1 not --crash %t`.
PREFIX_WORD = re.compile(r"(.*/|%)?(not|env|timeout)|-.*|\w+=.*|[\d.]+s?")


@dataclasses.dataclass
class Job:
    folder: str
    # Shell words that put a command on a GPU. Empty for a suite that needs none.
    hook: str
    gpulane: str
    gpus: int
    # Variables of lit's own that every test must have, or lack.
    forced_variables: list[str]
    # For a test's time outside the queue for a GPU, where lit sets no limit.
    longest_test_s: float

    def path(self, *names: str) -> str:
        return os.path.join(self.folder, *names)

    def start_journal(self) -> str:
        path = self.path("journals", str(os.getpid()))
        with open(path, "wb"):
            return path


@dataclasses.dataclass
class Call:
    is_granted: bool = False
    ending: Any = None

    def is_waiting(self) -> bool:
        return not self.is_granted and self.ending is None

    def fault(self) -> str | None:
        if self.ending is None:
            return "the hook was killed"
        if isinstance(self.ending, dict):
            return self.ending.get("NotStarted")
        return "it timed out"


def calls_in(journal: str) -> list[Call]:
    calls: dict[int, Call] = {}
    with open(journal, "rb") as file:
        for line in (line for line in file if line.endswith(b"\n")):
            ((kind, entry),) = json.loads(line).items()
            call = calls.setdefault(entry["pid"], Call())
            call.is_granted |= kind == "granted"
            call.ending = entry.get("ending")
    return list(calls.values())


class Supervised:
    """Stands in for a test's format."""

    def __init__(self, inner: Any, job: Job) -> None:
        self.inner = inner
        self.job = job

    def execute(self, test: Any, lit_config: Any) -> Any:
        job, started = self.job, time.time()
        test.config = copy.copy(test.config)
        test.config.test_format = self.inner
        test.config.environment = dict(test.config.environment)
        apply(test.config.environment, [(n, os.environ.get(n)) for n in job.forced_variables])
        test.config.environment["GPULANE_TEST"] = test.getFullName()
        if policy := os.environ.get("OMP_TARGET_OFFLOAD"):
            test.config.environment.setdefault("OMP_TARGET_OFFLOAD", policy)

        journal = job.start_journal()
        if job.hook and needs_whole_lane(test, job.hook):
            result = run_in_lane(test, lit_config, job)
        else:
            result = run_watched(test, lit_config, job, journal)

        name = str(test.gpulane_index)
        with open(job.path("logs", name), "wb") as log:
            output = result.output or ""
            log.write(output if isinstance(output, bytes) else output.encode(errors="replace"))
        with open(journal, "rb") as lines:
            entries = [json.loads(line) for line in lines]
        record = {
            "code": result.code.name,
            "is_failure": result.code.isFailure,
            "started_at_ms": int(started * 1000),
            "elapsed_ms": max(0, int((time.time() - started) * 1000)),
            "journal": entries,
        }
        draft = job.path("logs", f"{name}.json")
        with open(draft, "w", encoding="utf-8") as file:
            json.dump(record, file)
        os.replace(draft, job.path("results", name))
        os.remove(journal)
        return result


def apply(environment: Any, changes: list[tuple[str, str | None]]) -> None:
    for name, value in changes:
        if value is None:
            environment.pop(name, None)
        else:
            environment[name] = value


def needs_whole_lane(test: Any, hook: str) -> bool:
    config = test.config
    if config.unsupported:
        return False
    if not isinstance(config.test_format, lit.formats.ShTest):
        # libc++'s format writes its own RUN lines, around this substitution.
        return all(key != "%{exec}" for key, _ in config.substitutions)
    try:
        script = expanded_script(test)
    except Exception:  # noqa: BLE001 - lit reports it when it runs the test
        return True
    if script is None:
        return False
    has_hook = any(hook in line or re.search(r"gpulane'? exec\s", line) for line in script)
    return not has_hook or any(map(runs_own_program_bare, script))


def runs_own_program_bare(line: str) -> bool:
    """Whether a command in it is something that the test built, with no hook before it."""
    for command in re.split(r"[|;&(]", re.sub(r"%dbg\([^)]*\)", "", line)):
        program = next((word for word in command.split() if not PREFIX_WORD.fullmatch(word)), "")
        if program.lstrip("\"'").startswith(("%t", "%T", "%{t:", "./")):
            return True
    return False


def expanded_script(test: Any) -> list[str] | None:
    """With the suite's substitutions but not lit's, so `%t` stands. None if it will not run."""
    trial = copy.copy(test)
    trial.xfails, trial.requires = list(test.xfails), list(test.requires)
    trial.unsupported = list(test.unsupported)
    parsed = lit.TestRunner.parseIntegratedTestScript(trial, require_script=False)
    if isinstance(parsed, lit.Test.Result):
        return None if parsed.code is lit.Test.UNSUPPORTED else []
    config = test.config
    script: list[str] = lit.TestRunner.applySubstitutions(
        [*config.test_format.preamble_commands, *parsed],
        [*config.test_format.extra_substitutions, *config.substitutions],
        dict.fromkeys(config.available_features, True),
        recursion_limit=config.recursiveExpansionLimit,
    )
    return script


def run(test: Any, lit_config: Any) -> Any:
    """The result as lit will report it."""
    try:
        result = test.config.test_format.execute(test, lit_config)
        if not isinstance(result, lit.Test.Result):
            result = lit.Test.Result(*result)
        if test.gtest_json_file and result.code is lit.Test.PASS and not ran_a_case(test):
            result = lit.Test.Result(lit.Test.UNSUPPORTED, "Every case was skipped")
    except Exception:  # noqa: BLE001 - as lit does
        result = lit.Test.Result(lit.Test.UNRESOLVED, traceback.format_exc())
    # This turns FAIL into XFAIL and PASS into XPASS, and doing it twice changes nothing.
    copy.copy(test).setResult(result)
    return result


def ran_a_case(test: Any) -> bool:
    with open(test.gtest_json_file, encoding="utf-8") as file:
        suites = json.load(file)["testsuites"]
    return any(case["result"] == "COMPLETED" for suite in suites for case in suite["testsuite"])


def run_watched(test: Any, lit_config: Any, job: Job, journal: str) -> Any:
    """Takes over lit's time limit, which would count the wait for a GPU."""
    own_limit_s = getattr(test.config, "maxIndividualTestTime", lit_config.maxIndividualTestTime)
    limit_s = own_limit_s or job.longest_test_s
    lit_config = copy.copy(lit_config)
    test.config.maxIndividualTestTime = lit_config._maxIndividualTestTime = 0
    done, overdue = threading.Event(), threading.Event()

    def watch() -> None:
        tick_s, spent_s = 0.1, 0.0
        while not done.wait(tick_s):
            spent_s += 0 if any(call.is_waiting() for call in calls_in(journal)) else tick_s
            if spent_s > limit_s:
                overdue.set()
                kill_descendants()

    watchdog = threading.Thread(target=watch)
    watchdog.start()
    try:
        result = run(test, lit_config)
    finally:
        done.set()
        watchdog.join()
    if overdue.is_set():
        output = f"{result.output}\nReached timeout of {limit_s:g} seconds\n"
        return lit.Test.Result(lit.Test.TIMEOUT, output)
    return result


def kill_descendants() -> None:
    children: dict[int, list[int]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as stat:
            parent = int(stat.read().rpartition(b") ")[2].split()[1])
            children.setdefault(parent, []).append(int(pid))
    tree = list(children.get(os.getpid(), []))
    for member in tree:
        tree.extend(children.get(member, []))
    # From the leaves, so that no hook lets go of its GPU before its command is dead.
    for member in reversed(tree):
        with contextlib.suppress(OSError):
            os.kill(member, signal.SIGKILL)


def run_in_lane(test: Any, lit_config: Any, job: Job) -> Any:
    """Runs it in a copy of this process, whose parent becomes gpulane and supervises it."""
    outcome = job.path("logs", f"{test.gpulane_index}.pickle")
    supervisor = os.fork()
    if supervisor == 0:
        try:
            ours, theirs = socket.socketpair()
            runner = os.fork()
            if runner == 0:
                ours.close()
                run_when_granted(test, lit_config, theirs, outcome)
            os.dup2(ours.fileno(), 0)
            os.execv(job.gpulane, ["gpulane", "__adopt", str(runner), str(job.gpus)])
        except BaseException:  # noqa: BLE001 - a copy must never return into lit
            traceback.print_exc()
        finally:
            os._exit(1)
    os.waitpid(supervisor, 0)
    try:
        with open(outcome, "rb") as file:
            return pickle.load(file)
    except (OSError, EOFError, pickle.UnpicklingError):
        return lit.Test.Result(lit.Test.UNRESOLVED, "The test ended without a result")


def run_when_granted(test: Any, lit_config: Any, link: socket.socket, outcome: str) -> NoReturn:
    os.setpgid(0, 0)
    # At a timeout the group gets SIGTERM. Outliving the commands saves what they printed.
    signal.signal(signal.SIGTERM, lambda *_: None)
    # The locks come with the pin, and stay open until this process ends.
    pin = link.recvmsg(1 << 16, socket.CMSG_SPACE(1024))[0]
    if not pin:
        os._exit(1)

    def end_with_supervisor() -> None:
        with contextlib.suppress(OSError):
            link.recv(1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=end_with_supervisor, daemon=True).start()
    for environment in (test.config.environment, os.environ):
        apply(environment, json.loads(pin))
    result = run(test, lit_config)
    with open(outcome, "wb") as file:
        pickle.dump(lit.Test.Result(result.code, result.output), file)
    os._exit(0)
