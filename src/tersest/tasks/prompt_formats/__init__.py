"""The formats in which prompts are kept. `tasks.prompt_file` is the way in."""
