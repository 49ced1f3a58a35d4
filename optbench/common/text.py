"""Turning the bytes of a recipe, a targets file or a log into text."""

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# Colours and progress bars would make a log look binary.
_TERMINAL_CODES = bytes.maketrans(b"\a\b\x1b", b"   ")


def to_text(data: bytes, errors: str = "strict") -> str:
    """Decode UTF-8, UTF-16, UTF-32 or Windows-1252, or raise `UnicodeDecodeError`."""
    import chardet  # slow to import

    plain = data.translate(_TERMINAL_CODES)
    found = chardet.detect(plain, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)
    # It names no encoding for binary data, which the decoder then refuses.
    return data.decode(found["encoding"] or "utf-8", errors)
