"""One module a command. Each is a Python function, and loads torch only once its input has been checked."""
