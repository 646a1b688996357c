"""How models mark their reasoning off from their output."""

THINK = ("<think>", "</think>")
CHANNELS = ("<|channel|>analysis<|message|>", "<|channel|>final<|message|>")
"""The harmony format of gpt-oss. These two name it, but it is read by its control tokens."""
PAIRS = (
    THINK,
    ("<|channel>", "<channel|>"),  # Gemma 4
    ("[THINK]", "[/THINK]"),  # Mistral
    ("<seed:think>", "</seed:think>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),  # Command
    ("<|inner_prefix|>", "<|inner_suffix|>"),  # Apertus
)
