"""The languages in which a prompt's placeholders are written. `tasks.templates` is the way in."""
