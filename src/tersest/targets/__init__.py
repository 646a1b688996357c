"""What counts as success: small automata over the bytes of an output."""
