"""Find the shortest readable prompt that makes a language model produce a text, with a proof."""

from tersest.commands.bench import bench
from tersest.commands.check import check
from tersest.commands.find import find
from tersest.commands.verify import verify
from tersest.errors import InputError, Interrupted, ModelError, TersestError
from tersest.results import BenchResult, CheckResult, FindResult, Progress, VerifyResult

__all__ = [
    "BenchResult",
    "CheckResult",
    "FindResult",
    "InputError",
    "Interrupted",
    "ModelError",
    "Progress",
    "TersestError",
    "VerifyResult",
    "bench",
    "check",
    "find",
    "verify",
]
