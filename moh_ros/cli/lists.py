"""Comma-separated lists on the command line."""

from moh_ros.errors import MohError


def names(text: str | None) -> tuple[str, ...] | None:
    return None if text is None else tuple(filter(None, (part.strip() for part in text.split(","))))


def integers(text: str | None, flag: str) -> tuple[int, ...] | None:
    if text is not None and text.strip().lower() == "none":
        return ()
    try:
        return None if text is None else tuple(map(int, names(text) or ()))
    except ValueError:
        raise MohError(f"{flag} takes whole numbers with commas between them, not {text!r}") from None
