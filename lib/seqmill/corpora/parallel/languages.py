"""Language codes, which files spell in many ways."""


def language_code(spelling: str) -> str:
    """One spelling for `pt_BR`, `PT-BR` and `pt-br`."""
    return spelling.strip().lower().replace("_", "-")


def is_variety(code: str, language: str) -> bool:
    """Whether `code` is `language` or a narrower form of it, as `pt-br` is of `pt`."""
    return code == language or code.startswith(f"{language}-")
