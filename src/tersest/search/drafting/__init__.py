"""A small draft model proposes and ranks prompts, and the model under test decides."""
