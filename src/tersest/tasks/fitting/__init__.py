"""How `fit` composes prompts: an instruction, a rule for the answer's format, and worked examples."""
