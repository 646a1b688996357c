"""The first cases of `fuzz.py`, in a process of their own, since they cap its memory."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tersest.errors import InputError
from tersest.options.address import address_of
from tersest.prompts.conversation import conversation
from tersest.targets.base import Verdict
from tersest.targets.isolated import CheckTimeout
from tersest.targets.schema import Schema


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs resource limits")
def test_no_parser_crashes_hangs_or_disagrees_with_its_oracle():
    command = [sys.executable, Path(__file__).with_name("fuzz.py"), "--cases", "200"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    read = re.findall(r"(\d+) read", done.stdout)
    assert len(read) == 15 and min(map(int, read)) >= 10


def test_what_longer_runs_found():
    old = {"$schema": "http://json-schema.org/draft-03/schema#", "anyOf": {"a": 1}}
    assert Schema(old, CheckTimeout()).finish(b"2", True) is Verdict.ACCEPT
    with pytest.raises(InputError, match="role is not valid Unicode"):
        conversation(None, [{"role": "\ud800", "content": "{prompt}"}])
    with pytest.raises(InputError, match="must be followed by a URL"):
        address_of("vllm:http//me:secret@127.0.0.1")
