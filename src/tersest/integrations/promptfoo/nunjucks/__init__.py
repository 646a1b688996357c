"""The part of Nunjucks, promptfoo's template language, that is known to render here as it does there.

All else is refused. The real one is not used, since a template can run any JavaScript in it.
"""

from tersest.integrations.promptfoo.nunjucks.rendering import ENVIRONMENT, rendered
from tersest.integrations.promptfoo.nunjucks.values import printed, stringified

__all__ = ["ENVIRONMENT", "printed", "rendered", "stringified"]
