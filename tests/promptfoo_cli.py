"""Run the real promptfoo, so that it can reach nothing but loopback."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

ABSENT = "promptfoo is not on the PATH, nor named by TERSEST_PROMPTFOO"
# With its telemetry off, promptfoo still reports that it is off. So its sockets are held to loopback.
LOOPBACK_ONLY = """
const net = require("node:net");
const connect = net.Socket.prototype.connect;
net.Socket.prototype.connect = function (...given) {
  const [options] = given.flat();
  if (options.host === "127.0.0.1") return connect.apply(this, given);
  process.nextTick(() => this.destroy(new Error("only loopback may be reached")));
  return this;
};
"""
OFF = ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION", "REDTEAM_REMOTE_GENERATION")


def program():
    """The path of promptfoo, or None where it is not installed."""
    return shutil.which(os.environ.get("TERSEST_PROMPTFOO") or "promptfoo")


def evaluate(config, *flags):
    """promptfoo's own result for each test and prompt, in order."""
    with tempfile.TemporaryDirectory() as home:
        (guard := Path(home, "loopback.cjs")).write_text(LOOPBACK_ONLY)
        environment = {f"PROMPTFOO_DISABLE_{name}": "1" for name in OFF}
        environment |= {"PATH": os.environ["PATH"], "HOME": home, "NODE_OPTIONS": f'--require "{guard}"'}
        results = Path(home, "results.json")
        command = [program(), "eval", "-c", Path(config).absolute(), "-o", results, *flags]
        command += ["--no-cache", "--no-write", "--no-share", "--no-table", "--no-progress-bar"]
        done = subprocess.run(
            command, cwd=home, env=environment, capture_output=True, text=True, timeout=1800
        )
        if not results.exists():
            raise RuntimeError(f"promptfoo failed:\n{done.stdout}\n{done.stderr}")
        rows = json.loads(results.read_text())["results"]["results"]
    return sorted(rows, key=lambda row: (row["promptIdx"], row["testIdx"]))
