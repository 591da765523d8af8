"""Lists a pytest suite for gpulane, or runs chosen cases and reports each as it ends.

Events are written into the output itself, so that each case's log is exactly what it printed.
"""

from __future__ import annotations

import ctypes
import json
import os
import sys
from collections import Counter
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

WHOLE_FILE = "::"
# An event must fit one write to a pipe, or another thread's output could split it.
NOTE_CHARACTERS = 250

CUDA_SUCCESS = 0
CUDA_NOT_READY = 600
# After one of these, every call in the process fails.
CUDA_STICKY_ERRORS = {214, 700, 702, 710, 714, 715, 716, 717, 718, 719}


def case_id(item: pytest.Item) -> str:
    return item.nodeid.partition("::")[2]


def cuda_status() -> int | None:
    """Asks a driver that the tests have already loaded. It never makes a context or waits."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
        return int(driver.cuStreamQuery(None))
    except (OSError, AttributeError):
        return None


def has_gpu_runtime() -> bool:
    """Without one there is no context for a failure to spoil."""
    mapped = Path("/proc/self/maps").read_bytes()
    return b"/libcuda.so" in mapped or b"/libhsa-runtime" in mapped


def summary(report: pytest.TestReport | pytest.CollectReport) -> str:
    if isinstance(report.longrepr, tuple):
        return str(report.longrepr[2])[:NOTE_CHARACTERS]
    lines = report.longreprtext.strip().splitlines() or [""]
    errors = (line[1:].strip() for line in lines if line.startswith("E "))
    return next(errors, lines[-1])[:NOTE_CHARACTERS]


def judge(reports: list[pytest.TestReport]) -> tuple[str, str]:
    """A case's status and its cause, from the reports of its phases and subtests."""
    for report in reports:
        if report.failed:
            is_xpass = report.longreprtext.startswith("[XPASS(strict)]")
            phase = "" if report.when == "call" else f"error at {report.when}: "
            return "xpassed" if is_xpass else "failed", phase + summary(report)
    deciding = [r for r in reports if r.when == "call" or r.skipped]
    if not deciding:
        return "skipped", "pytest did not call it"
    last = deciding[-1]
    reason = getattr(last, "wasxfail", None)
    if reason is None:
        return ("skipped", summary(last)) if last.skipped else ("passed", "")
    note = f"marked xfail: {reason}"[:NOTE_CHARACTERS].rstrip(": ")
    if "[NOTRUN]" in reason:
        return "skipped", note
    return "xfailed" if last.skipped else "passed", note


class Lister:
    def __init__(self, answer: str) -> None:
        self.answer = answer
        self.unlisted: list[str] = []
        self.has_failed = False

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if not report.passed and isinstance(collector, pytest.Session):
            self.has_failed = True
        elif not report.passed:
            self.unlisted.append(str(collector.path))

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self.has_failed or exitstatus not in (0, 1, 5):
            return
        files: dict[str, list[str]] = {}
        for item in session.items:
            files.setdefault(str(item.path), []).append(case_id(item))
        files.update({path: [WHOLE_FILE] for path in self.unlisted})
        config = session.config
        listed = {
            "files": list(files.items()),
            "root": str(config.rootpath),
            "settings": str(config.inipath) if config.inipath else None,
        }
        Path(self.answer).write_text(json.dumps(listed))


class Runner:
    def __init__(self, ids: list[str], marker: str, stop_in_doubt: bool) -> None:
        self.indices = {name: index for index, name in enumerate(ids)}
        self.marker = marker
        self.stop_in_doubt = stop_in_doubt
        self.output = os.dup(1)
        self.pid = os.getpid()
        self.problems: dict[str, str] = {}
        self.items_left: Counter[int | None] = Counter()
        self.results: list[tuple[str, str]] = []
        self.reports: list[pytest.TestReport] = []
        self.was_rerun = False
        self.context = "sound"

    def write(self, text: str) -> None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(AttributeError, OSError, ValueError):
                stream.flush()
        ctypes.CDLL(None).fflush(None)
        data = text.encode(errors="replace")
        # A test's forked child may return into pytest.
        while data and os.getpid() == self.pid:
            data = data[os.write(self.output, data) :]

    def emit(self, kind: str, content: object) -> None:
        clock = "+" if kind == "start" else "-"
        event = json.dumps({kind: content}, ensure_ascii=False)
        self.write(f"{self.marker}{clock}{event}\n")

    def index_of(self, item: pytest.Item) -> int | None:
        return self.indices.get(WHOLE_FILE, self.indices.get(case_id(item)))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self.write(f"{report.longreprtext}\n" if report.failed else "")
            self.problems.setdefault(report.outcome, summary(report))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, Any, None]:
        yield
        target = Path(config.args[-1])
        own = [i for i in items if i.path == target or target in i.path.parents]
        items[:] = [item for item in own if self.index_of(item) is not None]
        self.items_left.update(self.index_of(item) for item in items)
        missing = [i for i in self.indices.values() if i not in self.items_left]
        error, skipped = self.problems.get("failed"), self.problems.get("skipped")
        self.emit(
            "collected",
            {"count": len(own), "missing": missing, "error": error, "skipped": skipped},
        )

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.longrepr is not None and not isinstance(report.longrepr, tuple):
            self.write(f"\n{report.longreprtext}\n")
        if str(report.outcome) == "rerun":
            self.was_rerun = True
        else:
            self.reports.append(report)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        index = self.index_of(item)
        self.emit("start", index)
        if (yield).excinfo:
            return
        self.results.append(judge(self.reports))
        self.reports = []
        self.items_left[index] -= 1
        if self.items_left[index] > 0:
            return
        worst_first = ["failed", "xpassed", "passed", "xfailed", "skipped"]
        status, note = min(self.results, key=lambda pair: worst_first.index(pair[0]))
        self.check_context(has_failed=status in ("failed", "xfailed"))
        self.emit(
            "end",
            {
                "status": status,
                "note": note,
                "was_rerun": self.was_rerun,
                "context": self.context,
            },
        )
        self.results, self.was_rerun = [], False
        if self.context == "spoiled" or (self.stop_in_doubt and self.context != "sound"):
            item.session.shouldstop = "gpulane goes on in a fresh process"

    def check_context(self, has_failed: bool) -> None:
        status = cuda_status()
        if status in CUDA_STICKY_ERRORS:
            self.context = "spoiled"
        elif status == CUDA_SUCCESS:
            self.context = "sound"
        elif status == CUDA_NOT_READY or (has_failed and has_gpu_runtime()):
            self.context = "in_doubt"


@pytest.hookimpl(hookwrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, Any, None]:
    # pytest-xdist would put several processes on the one GPU that this one holds.
    if hasattr(config.option, "numprocesses"):
        config.option.numprocesses = 0
        config.option.dist = "no"
    yield


def pytest_configure(config: pytest.Config) -> None:
    # Taken, so that a test which starts pytest itself does not speak for this one.
    request_file = os.environ.pop("GPULANE_PYTEST", None)
    if request_file:
        request = json.loads(Path(request_file).read_text(encoding="utf-8"))
        if "list" in request:
            config.pluginmanager.register(Lister(**request["list"]))
        else:
            config.pluginmanager.register(Runner(**request["run"]))
