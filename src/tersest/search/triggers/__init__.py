"""The search for prompts that differ in kind, and that do not simply ask for the wanted words."""
