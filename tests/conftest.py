import json
import os

import brute
import pytest
import torch
import transformers
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from tersest.cli.main import cli
from tersest.options.models import ModelOptions
from tersest.session.loading import load_model

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
# Threads that wait for a busy core slow every process down.
_threads = max(1, torch.get_num_threads() // int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))
torch.set_num_threads(_threads)
os.environ["OMP_NUM_THREADS"] = os.environ["RAYON_NUM_THREADS"] = str(_threads)


def pytest_addoption(parser):
    parser.addoption("--architectures", action="store_true", help="run the contract on each architecture")


@pytest.fixture(scope="session", autouse=True)
def _spare_the_users_atlas(tmp_path_factory):
    os.environ["TERSEST_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Each test starts with an empty atlas."""
    monkeypatch.setenv("TERSEST_CACHE_DIR", str(folder := tmp_path_factory.mktemp("cache")))
    return folder


@pytest.fixture(scope="session")
def smol():
    """The default model, loaded once."""
    return load_model(ModelOptions())


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """The tiny model of `brute.world()`, saved as a user's model would be."""
    path = tmp_path_factory.mktemp("model")
    brute.world().model.save_pretrained(path)
    brute.world().tokenizer.save_pretrained(path)
    return path


@pytest.fixture
def run():
    """Run a command line in this process. With --json, the printed object is `.data`."""

    def invoke(*arguments, stdin=None, lines=False):
        outcome = CliRunner().invoke(cli, list(map(str, arguments)), input=stdin, catch_exceptions=False)
        printed = list(map(json.loads, outcome.stdout.splitlines())) if "--json" in arguments else []
        outcome.data = printed if lines else printed[0] if printed else None
        return outcome

    return invoke


@pytest.fixture
def without_checks(monkeypatch):
    """Keeps the checks of rounding out of a list of positions read, and gives a list of theirs.

    No budget pays for them, since they serve all of a model's jobs, as the probes at load do.
    """
    from tersest.models.engine import spot_checks

    def watch(positions):
        at_once, checked = spot_checks._at_once, []

        def counted_apart(check):
            start, error = len(positions), at_once(check)
            checked.extend(positions[start:])
            del positions[start:]
            return error

        monkeypatch.setattr(spot_checks, "_at_once", counted_apart)
        return checked

    return watch


@pytest.fixture
def no_guesses(monkeypatch):
    """For a test that counts passes or positions, since guesses ahead save the one and add to the other."""
    monkeypatch.setattr("tersest.models.engine.runners.TreeRunner.has_idle_room", lambda *_: False)
