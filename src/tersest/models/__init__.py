"""Language models, seen as functions of token ids."""
