"""The prompt space: the frame around a prompt, and which prompts are pasteable and plausible."""
