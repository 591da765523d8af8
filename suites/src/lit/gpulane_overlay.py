"""The format of a lit suite that has no tests of its own: it yields another suite's.

lit's own discovery loads that suite, so its names, nested suites and local configs are as ever.
"""

from __future__ import annotations

import collections
import contextlib
import fcntl
import json
import os
import re
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

import lit.cl_arguments
import lit.discovery
from gpulane_execution import Job, Supervised, calls_in


class Overlay:
    def __init__(self, folder: str) -> None:
        self.folder = folder

    def getTestsInDirectory(
        self, suite: Any, path_in_suite: Any, lit_config: Any, config: Any
    ) -> Iterator[Any]:
        if path_in_suite:
            return
        with open(os.path.join(self.folder, "order.json"), encoding="utf-8") as file:
            order = json.load(file)
        options = lit.cl_arguments.parse_args()
        if len(options.test_paths) > 1 or lit_config.noExecute:
            lit_config.fatal("under gpulane, lit takes neither test paths nor --no-execute")
        # The number of shards would depend on the host, and so would their names.
        lit_config.gtest_sharding = False
        if order["job"] is None:
            self.write_listing(order, options, lit_config)
            sys.exit(0)
        yield from self.tests_to_run(order, lit_config)

    def write_listing(self, order: dict[str, Any], options: Any, lit_config: Any) -> None:
        tests = discover(order, lit_config)
        names = [
            name
            for name, test in tests.items()
            if options.filter.search(test.getFullName())
            and not options.filter_out.search(test.getFullName())
        ]
        suites = {test.suite for test in tests.values()}
        features = {feature for suite in suites for feature in suite.config.available_features}
        with open(os.path.join(self.folder, "listing.json"), "w", encoding="utf-8") as file:
            json.dump({"tests": sorted(names), "features": sorted(map(str, features))}, file)

    def tests_to_run(self, order: dict[str, Any], lit_config: Any) -> list[Any]:
        wanted = order["job"].pop("tests")
        job = Job(folder=self.folder, hook=order["hook"], **order["job"])
        take_turn_in(order["suite"])
        tests = discover_with_sound_probes(order, job, lit_config)

        chosen = []
        for index, name in enumerate(wanted):
            if test := tests.get(name):
                test.gpulane_index = index
                chosen.append(test)
        for config in {id(test.config): test.config for test in chosen}.values():
            config.substitutions = hooked(config.substitutions, job.hook)
            config.test_format = Supervised(config.test_format, job)
        threading.Thread(target=end_if_stranded, args=(job, len(chosen)), daemon=True).start()
        return chosen


class Parameters(dict):  # type: ignore[type-arg]
    """Puts the hook before the suite's executor, wherever that is set."""

    def __init__(self, given: dict[str, Any], hook: str) -> None:
        super().__init__(given)
        self.hook = hook
        self.executor = given.get("executor")
        self["executor"] = f"{hook} {self.executor or ''}".strip()

    def get(self, name: str, default: Any = None) -> Any:
        if name != "executor" or self.executor is not None:
            return super().get(name, default)
        # libc++ then picks run.py, whose options the hook would take for the program.
        if default is None and is_libcxx():
            return None
        return f"{self.hook} {default or ''}".strip()


def is_libcxx() -> bool:
    return "libcxx.test.dsl" in sys.modules


def discover(order: dict[str, Any], lit_config: Any) -> dict[str, Any]:
    """The suite's tests by name. Its config may run programs, so the executor is set first."""
    given = lit_config.params
    lit_config.params = Parameters(given, order["hook"]) if order["hook"] else given
    try:
        tests = lit.discovery.find_tests_for_inputs(lit_config, [order["suite"]])
    except SystemExit:
        if is_libcxx() or not order["hook"]:
            raise
        # To some suites the parameter is no command. libcu++ evaluates it as Python.
        print("gpulane: loading the suite again, without an executor", file=sys.stderr)
        lit_config.params, lit_config.numErrors = given, 0
        tests = lit.discovery.find_tests_for_inputs(lit_config, [order["suite"]])
    lit_config.params = dict(lit_config.params)

    counts = collections.Counter(test.getFullName() for test in tests)

    def unique_name(test: Any) -> str:
        name: str = test.getFullName()
        place = os.path.relpath(test.suite.exec_root, order["suite"])
        return name if counts[name] == 1 else f"{name} (in {place})"

    return {unique_name(test): test for test in tests}


def discover_with_sound_probes(order: dict[str, Any], job: Job, lit_config: Any) -> dict[str, Any]:
    """A probe that the hook failed reads as a missing feature, which libc++ would then cache."""
    journal = job.start_journal()
    tests: dict[str, Any] = {}
    try:
        tests = discover(order, lit_config)
    finally:
        faults = [fault for call in calls_in(journal) if (fault := call.fault())]
        os.remove(journal)
        if faults:
            for root in {order["suite"], *(test.suite.exec_root for test in tests.values())}:
                shutil.rmtree(os.path.join(root, "__config_cache__"), ignore_errors=True)
            lit_config.fatal(f"a program that the suite's config runs had no GPU: {faults[0]}")
    return tests


def hooked(substitutions: list[tuple[Any, Any]], hook: str) -> list[tuple[Any, Any]]:
    """Adds the hook to the substitutions that are known to run a test's program."""
    has_executor = any(key == "%{executor}" and hook in str(text) for key, text in substitutions)

    def rewrite(key: Any, text: Any) -> Any:
        if not (hook and isinstance(key, str) and isinstance(text, str)):
            return text
        if key.startswith("%libomptarget-run"):
            return re.sub(r"(?<!\S)%t\s*$", lambda _: f"{hook} %t", text)
        if key != "%{exec}":
            return text
        # run.py clears the environment, so the pin must be set inside it.
        if text.split()[-1:] == ["--"] and not text.rstrip().endswith(hook):
            return f"{text} {hook}"
        return text if hook in text or has_executor else f"{hook} {text}"

    return [(key, rewrite(key, text)) for key, text in substitutions]


def take_turn_in(suite: str) -> None:
    """Two lits in one build tree would overwrite each other's files. It is held until lit ends."""
    # NFS cannot lock a folder.
    with contextlib.suppress(OSError):
        fcntl.flock(os.open(suite, os.O_RDONLY), fcntl.LOCK_EX)


def end_if_stranded(job: Job, total: int) -> None:
    """lit waits a week for the test of a worker that was killed. End once no other is left."""
    while True:
        time.sleep(0.5)
        dead = sum(not os.path.exists(f"/proc/{pid}") for pid in os.listdir(job.path("journals")))
        if dead and dead + len(os.listdir(job.path("results"))) >= total:
            print("gpulane: one of lit's workers was killed", file=sys.stderr, flush=True)
            os.kill(os.getpid(), 9)
