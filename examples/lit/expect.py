"""Fails unless standard input holds, in order, the text of each `EXPECT:` line of a file."""

import re
import sys
from pathlib import Path

output = sys.stdin.read()
rest = output
for wanted in re.findall(r"// EXPECT: (.*)", Path(sys.argv[1]).read_text(encoding="utf-8")):
    _, found, rest = rest.partition(wanted)
    if not found:
        sys.exit(f"no `{wanted}` in:\n{output}")
