"""The leanest lit test format: no file, script or shell per test, only its process."""

import json
from collections.abc import Iterator
from pathlib import Path

from lit.formats import TestFormat
from lit.LitConfig import LitConfig
from lit.Test import FAIL, PASS, Result, Test, TestSuite
from lit.TestingConfig import TestingConfig
from lit.util import executeCommand


class CommandFormat(TestFormat):  # type: ignore[misc]  # lit has no type annotations.
    """Runs one command for each name in the suite's names.json."""

    def __init__(self, command: list[str]) -> None:
        # lit pickles this object with every test, so the names stay out of it.
        self.command = command

    def getTestsInDirectory(
        self,
        suite: TestSuite,
        path_in_suite: tuple[str, ...],
        _lit_config: LitConfig,
        config: TestingConfig,
    ) -> Iterator[Test]:
        if not path_in_suite:
            for name in json.loads(Path(suite.source_root, "names.json").read_bytes()):
                yield Test(suite, (name,), config)

    def execute(self, test: Test, _lit_config: LitConfig) -> Result:
        out, err, status = executeCommand(self.command, env=test.config.environment)
        return Result(PASS if status == 0 else FAIL, out + err)
