"""The search for a text's cue: its shortest prompt at rho 1, where no token need be plausible."""
