"""A promptfoo config as the prompt and the data of `shrink`, `fit` and `certify`."""

from tersest.integrations.promptfoo.commands import certify, fit, shrink
from tersest.integrations.promptfoo.config import is_config

__all__ = ["certify", "fit", "is_config", "shrink"]
