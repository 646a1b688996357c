"""Find the shortest readable prompt that makes a language model produce a text, with a proof."""

from tersest.commands.bench import bench
from tersest.commands.check import check
from tersest.commands.distance import distance
from tersest.commands.find import find
from tersest.commands.probability import probability
from tersest.commands.space import space
from tersest.commands.verify import verify
from tersest.errors import InputError, Interrupted, ModelError, TersestError
from tersest.results.base import Progress
from tersest.results.find import FindResult
from tersest.results.measures import DistanceResult, ProbabilityResult, SpaceResult
from tersest.results.tools import BenchResult, CheckResult, VerifyResult

__all__ = [
    "BenchResult",
    "CheckResult",
    "DistanceResult",
    "FindResult",
    "InputError",
    "Interrupted",
    "ModelError",
    "ProbabilityResult",
    "Progress",
    "SpaceResult",
    "TersestError",
    "VerifyResult",
    "bench",
    "check",
    "distance",
    "find",
    "probability",
    "space",
    "verify",
]
