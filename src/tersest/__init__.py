"""Find the shortest readable prompt that makes a language model produce a text, with a proof."""

from tersest.commands.atlas import atlas
from tersest.commands.audit import audit
from tersest.commands.bench import bench
from tersest.commands.check import check
from tersest.commands.distance import distance
from tersest.commands.find import find
from tersest.commands.probability import probability
from tersest.commands.report import report
from tersest.commands.space import space
from tersest.commands.verify import verify
from tersest.errors import InputError, Interrupted, ModelError, StorageError, TersestError
from tersest.results.audit import AuditResult, AuditRow, BadRow
from tersest.results.base import Progress
from tersest.results.find import FindResult
from tersest.results.measures import DistanceResult, ProbabilityResult, SpaceResult
from tersest.results.tools import BenchResult, CheckResult, VerifyResult

__all__ = [
    "AuditResult",
    "AuditRow",
    "BadRow",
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
    "StorageError",
    "TersestError",
    "VerifyResult",
    "atlas",
    "audit",
    "bench",
    "check",
    "distance",
    "find",
    "probability",
    "report",
    "space",
    "verify",
]
