"""Ways to grade a row: by decoding, by the probabilities of given outputs, or by what a server shows."""
