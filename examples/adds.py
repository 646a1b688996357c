"""A Python function called add that adds two numbers.

The check for `--command`: it reads a model's output on stdin, and runs the first code block in it.
That is model-written code, so run it only where it can do no harm.
"""

import re
import sys

output = sys.stdin.read()
block = re.search(r"```(?:python)?\n(.*?)(?:```|\Z)", output, re.DOTALL)
defined = {}
try:
    exec(block[1] if block else output, defined)
    passed = [defined["add"](a, b) for a, b in [(2, 3), (-1, 1), (10, 32)]] == [5, 0, 42]
except BaseException:  # broken code is a failure, not a check without a verdict
    passed = False
sys.exit(0 if passed else 1)
