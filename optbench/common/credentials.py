"""Recognising secrets, in a plug-in's arguments and in text, and hiding them."""

import os
import re
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import quote

HIDDEN = "(hidden)"

_MAY_BE_NUMBERS = {"password", "passwd", "pwd", "passphrase", "passcode", "pin", "otp", "secret"}
_LAST_WORDS = _MAY_BE_NUMBERS | {
    *("passwords", "secrets", "credential", "credentials", "creds", "auth", "authorization"),
    *("cookie", "dsn", "jwt", "pat", "pass", "bearer", "webhook"),
    *("apikey", "apitoken", "authtoken", "accesstoken", "accesskey", "secretkey", "pgpassword"),
}
# A `token` is a secret unless it is one of these, and a `key` only if it is one of those.
_MODEL_TOKENS = {
    *("pad", "padding", "bos", "eos", "eot", "eod", "sos", "unk", "unknown", "oov", "sep", "cls"),
    *("class", "mask", "start", "end", "stop", "special", "per", "first", "last", "next", "blank"),
    *("separator", "ignore", "image", "prefix", "suffix", "register", "sink", "pool", "pooling"),
}
_SECRET_KEYS = {
    *("api", "access", "secret", "private", "auth", "license", "licence", "account", "client"),
    *("app", "service", "signing", "encryption", "ssh", "subscription", "tracker", "wandb"),
    *("comet", "neptune", "openai", "hf", "aws"),
}
_NO_SECRETS = {"", "auto", "none", "null", "true", "false"}

_URL_USER = re.compile(r"(?<=://)(?:[^\s/@'\"]+|[^\s/:@'\"]+:(?!\d+/)[^\s@'\"]+)@(?:[^\s/@'\"]*@)*")
_URL_QUERY = re.compile(r"([?&](?:[\w-]*[_-])?(?:key|sig|signature|code)=)[^\s&'\"]+", re.I)
_SCHEME = re.compile(r"\b(Bearer )[\w.~+/=-]{8,}")
_ISSUED = re.compile(
    r"\b(?:hf_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}"
    r"|sk-[\w-]{20,}|xox[abprs]-[\w-]{10,}|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]+\.eyJ[\w-]+\.[\w-]+)"
)
_NAME = re.compile(r"(?<![\w.-])(?:--([\w.-]+)[ =]|([\w.-]+)['\"]?(?: ?= ?|: ))")
_VALUE = re.compile(r"\"[^\"]*\"|'[^']*'|(?:Bearer |Basic )?[^\s,;&'\"`{}\[\]]+")
_LOOKS_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[A-Za-z0-9+/=-]{20,}")
# These say how the machine is set up. Their values are common words, which errors may well hold.
_SYSTEM_VARIABLES = re.compile(
    r"(?:JAX|XLA|FLAX|OPTBENCH|PYTHON|PYTEST|LC_|XDG_|CONDA|OMP_|OPENBLAS|TERM|COLOR|DEBIAN).*"
    r"|USER|LOGNAME|SHELL|LANG|LANGUAGE|EDITOR|PAGER|COLUMNS|LINES|SHLVL|TZ|CI"
)
_SHORTEST_VARIABLE = 4


def _words(name: str) -> list[str]:
    """The words of a dotted name's last part, whether in `snake_case` or in `camelCase`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.rpartition(".")[2])
    return re.findall(r"[a-z]+", spaced.lower())


def _says_nothing(value: str) -> bool:
    """Whether a value is a word such as `none`, or has been hidden already."""
    return value.lower() in _NO_SECRETS or value.startswith(HIDDEN.removesuffix(")"))


def is_secret_name(name: str) -> bool:
    """Whether an argument or a variable is called as secrets are, as `hf_token` is."""
    words = _words(name)
    if words[-2:] in (["key", "id"], ["webhook", "url"]):
        words = words[:-1]
    padded = ["", "", *words]
    before, last = padded[-2:]
    if last == "token":
        return before not in _MODEL_TOKENS
    if last in ("key", "keys"):
        return before in _SECRET_KEYS
    return last in _LAST_WORDS


def is_secret(key: str, value: Any) -> bool:
    """Whether the value at a dotted key is a secret, by its name or by its form."""
    names = [part for part in key.split(".") if not part.isdecimal()] or [""]
    last_word = ["", *_words(names[-1])][-1]
    if type(value) is int:
        return last_word in _MAY_BE_NUMBERS
    if not isinstance(value, str) or _says_nothing(value):
        return False
    if last_word == "key" and _LOOKS_RANDOM.fullmatch(value):
        return True
    return any(map(is_secret_name, names)) or hidden_in(value) != value


def _replaced(text: str, value: str, stand_in: str) -> str:
    """The text with a stand-in for the value, also where that is escaped or quoted for a URL.

    A short value is replaced only where it is a whole word or number.
    """
    for form in dict.fromkeys([value, repr(value)[1:-1], quote(value, safe="", errors="ignore")]):
        pattern = re.escape(form)
        if len(form) < 8:
            pattern = rf"(?<![A-Za-z0-9]){pattern}(?![A-Za-z0-9])"
        if form:
            text = re.sub(pattern, lambda _: stand_in, text)
    return text


def _without_named_values(text: str) -> str:
    """Hide what follows `token=`, `token: ` and `--token `."""
    for name in reversed(list(_NAME.finditer(text))):
        value = _VALUE.match(text, name.end())
        if not value or not is_secret_name(name[1] or name[2]):
            continue
        if not _says_nothing(value[0].strip("'\"")):
            text = text[: value.start()] + HIDDEN + text[value.end() :]
    return text


def hidden_in(text: str, known: Iterable[str] = ()) -> str:
    """The text without the `known` secrets, and without whatever has the form of one."""
    for value in sorted(known, key=len, reverse=True):
        text = _replaced(text, value, HIDDEN)
    text = _URL_USER.sub(f"{HIDDEN}@", text)
    text = _URL_QUERY.sub(rf"\1{HIDDEN}", text)
    text = _SCHEME.sub(rf"\1{HIDDEN}", text)
    text = _ISSUED.sub(HIDDEN, text)
    return _without_named_values(text)


def hidden_in_error(text: str) -> str:
    """A plug-in's error without secrets, and with `$NAME` for any variable that it quotes."""
    text = hidden_in(text, IN_USE.values)
    for name, value in sorted(os.environ.items(), key=lambda item: -len(item[1])):
        if len(value) < _SHORTEST_VARIABLE or _says_nothing(value):
            continue
        if name in ("PWD", "OLDPWD"):  # no password but a path, which is shortened like any other
            continue
        ordinary = value.startswith("/") or _SYSTEM_VARIABLES.fullmatch(name)
        if is_secret_name(name) or not ordinary:
            text = _replaced(text, value.strip(), f"${name}")
    return text


# From a plug-in's type, a dotted key, its value and whether that is searched, to a new value.
_Change = Callable[[str, str, Any, bool], Any]


def _changed(settings: Any, change: _Change) -> Any:
    """A copy of any nested settings, in which each argument of each plug-in has been changed."""
    if isinstance(settings, list):
        return [_changed(item, change) for item in settings]
    if not isinstance(settings, dict):
        return settings
    kind = settings.get("type")
    if not (isinstance(kind, str) and ":" in kind):
        return {key: _changed(value, change) for key, value in settings.items()}

    def argument(key: str, value: Any, searched: bool) -> Any:
        if isinstance(value, dict) and isinstance(value.get("grid"), list):
            return value | {"grid": [argument(key, point, True) for point in value["grid"]]}
        if isinstance(value, dict):
            return {name: argument(f"{key}.{name}", x, searched) for name, x in value.items()}
        if isinstance(value, list):
            return [argument(f"{key}.{index}", x, searched) for index, x in enumerate(value)]
        if key == "type":
            return value
        return change(kind, key, value, searched)

    return {key: argument(key, value, False) for key, value in settings.items()}


class Secrets:
    """The secrets among the arguments of a recipe's plug-ins.

    Where one argument has several values, they are numbered, so that their runs stay apart.
    """

    def __init__(self, settings: Any = None) -> None:
        self._found: dict[tuple[str, str], list[Any]] = {}
        self.add(settings)

    @property
    def values(self) -> list[str]:
        return [str(value) for values in self._found.values() for value in values]

    def add(self, settings: Any) -> None:
        def note(kind: str, key: str, value: Any, searched: bool) -> None:
            # Nobody searches for the best password, so such a key means something else.
            name = key
            if searched:
                name = ""
            if is_secret(name, value):
                values = self._found.setdefault((kind, key), [])
                if value not in values:
                    values.append(value)

        _changed(settings, note)

    def clear(self) -> None:
        self._found.clear()

    def hidden(self, settings: Any) -> Any:
        """The settings with a stand-in for each secret that has been added."""

        def hide(kind: str, key: str, value: Any, searched: bool) -> Any:
            values = self._found.get((kind, key), [])
            if value not in values:
                return value
            number = values.index(value) + 1
            if number == 1:
                return HIDDEN
            return f"(hidden {number})"

        if self._found:
            return _changed(settings, hide)
        return settings


IN_USE = Secrets()  # those of the recipe that is being run
