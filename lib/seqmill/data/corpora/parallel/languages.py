"""Language codes, which files spell in many ways."""

from pathlib import Path

from seqmill.errors import UserError


def language_code(spelling: str) -> str:
    """One spelling for `pt_BR`, `PT-BR` and `pt-br`."""
    return spelling.strip().lower().replace("_", "-")


def is_variety(code: str, language: str) -> bool:
    """Whether `code` is `language` or a narrower form of it, as `pt-br` is of `pt`."""
    return code == language or code.startswith(f"{language}-")


class LanguageChoice:
    """Selects one side's language, in a corpus where each file or document names its own."""

    def __init__(self, setting: str, wanted: str | None) -> None:
        self._setting, self._wanted = setting, wanted and language_code(wanted)
        self._first: tuple[str, Path] | None = None

    def takes(self, spelling: str, path: Path) -> bool:
        """Whether this is the wanted language. If none was chosen, mixed languages are an error."""
        if not (code := language_code(spelling)):
            return True
        if self._wanted:
            return is_variety(code, self._wanted)
        language = code.partition("-")[0]
        first, first_path = self._first = self._first or (language, path)
        if language != first:
            places = path if path == first_path else f"{first_path} and {path}"
            raise UserError(
                f"{places}: the corpus mixes the languages `{first}` and "
                f"`{language}`. Pick one with `{self._setting}`."
            )
        return True
