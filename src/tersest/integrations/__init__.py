"""Other tools' prompts: promptfoo's configs and DSPy's programs."""
