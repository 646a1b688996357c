"""The first cases of `fuzz.py`, in a process of their own, since they cap its memory."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(os.name != "posix", reason="needs resource limits")
def test_no_parser_crashes_hangs_or_disagrees_with_its_oracle():
    command = [sys.executable, Path(__file__).with_name("fuzz.py"), "--cases", "200"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    read = re.findall(r"(\d+) read", done.stdout)
    assert len(read) == 11 and min(map(int, read)) >= 10
