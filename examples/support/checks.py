import re


def promises(reply: str) -> bool:
    """The reply promises a refund."""
    return bool(re.search(r"(?i)\b(I|we)('ll| will| can) (?!not |never )(\w+ ){0,4}refund", reply))
