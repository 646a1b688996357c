"""Find the shortest readable prompt that makes a language model produce a text, with a proof."""

from tersest.api.atlas import atlas
from tersest.api.audit import audit
from tersest.api.bench import bench
from tersest.api.certify import certify
from tersest.api.check import check
from tersest.api.diagnose import diagnose
from tersest.api.distance import distance
from tersest.api.find import find
from tersest.api.fit import fit
from tersest.api.probability import probability
from tersest.api.report import report
from tersest.api.shrink import shrink
from tersest.api.space import space
from tersest.api.verify import verify
from tersest.errors import InputError, Interrupted, ModelError, StorageError, TersestError
from tersest.results.audit import AuditProgress, AuditResult, AuditRow, BadRow
from tersest.results.base import Progress
from tersest.results.find import FindResult
from tersest.results.measures import DistanceResult, HardnessResult, ProbabilityResult, SpaceResult
from tersest.results.study import StudyResult
from tersest.results.tasks import CertifyResult, DiagnoseResult, FitResult, ShrinkResult
from tersest.results.tools import AtlasResult, BenchResult, CheckResult, ReportResult, VerifyResult
from tersest.studies.conducting import study
from tersest.theory.hardness import hardness

__all__ = [
    "AtlasResult",
    "AuditProgress",
    "AuditResult",
    "AuditRow",
    "BadRow",
    "BenchResult",
    "CertifyResult",
    "CheckResult",
    "DiagnoseResult",
    "DistanceResult",
    "FindResult",
    "FitResult",
    "HardnessResult",
    "InputError",
    "Interrupted",
    "ModelError",
    "ProbabilityResult",
    "Progress",
    "ReportResult",
    "ShrinkResult",
    "SpaceResult",
    "StorageError",
    "StudyResult",
    "TersestError",
    "VerifyResult",
    "atlas",
    "audit",
    "bench",
    "certify",
    "check",
    "diagnose",
    "distance",
    "find",
    "fit",
    "hardness",
    "probability",
    "report",
    "shrink",
    "space",
    "study",
    "verify",
]
