"""Tells from a name, such as `hub_token` or `--db-pass`, whether its value is a secret."""

import enum
import functools
import itertools
import re

from . import env

_LONGEST_NAME = 100
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PASSWORD = re.compile(r"(password|passwd|passphrase)s?$")
_SECRET = re.compile(r"(secret|credential)s?$")
_NUMBER = re.compile(r"[-+]?\d[\d.]*(e[-+]?\d+)?%?")
_MEASUREMENT = re.compile(r"\d{1,6}(\.\d+)? ?[mnuµ]?s|\d{1,6}/\d{1,6}|\d{1,3}(,\d{3})+")
_VOCABULARY_TOKEN = re.compile(r"<[^\n]{0,60}>|\[[A-Za-z_]{1,20}\d{0,3}\]|[▁Ġ]\S*|\W{1,3}")
_PATH = re.compile(r"[a-z\d]*(/[a-z\d]*)+")
_RANDOM_TEXT = re.compile(r"(?=\D*\d)(?=[^A-Za-z]*[A-Za-z])[A-Za-z\d+/=%]{20,}|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}")
_SWITCHES = {"", "true", "false", "none", "null", "yes", "no", "on", "off", "auto"}

_MODEL_WORDS = {
    # Before `token`
    "action", "answer", "assistant", "audio", "begin", "blank", "boa", "boi", "bos", "class", "cls", "context",
    "decoder", "delimiter", "empty", "encoder", "end", "eoa", "eod", "eof", "eoi", "eol", "eom", "eos", "eot", "filler",
    "first", "generated", "gold", "ignore", "image", "img", "init", "initializer", "input", "label", "lang", "language",
    "last", "mask", "max", "middle", "min", "new", "newline", "next", "null", "oov", "output", "pad", "padding",
    "patch", "per", "placeholder", "pool", "pooling", "pred", "predicted", "prefix", "prompt", "register", "sentinel",
    "sep", "separator", "soi", "sos", "source", "space", "special", "split", "src", "start", "stop", "sub", "suffix",
    "target", "task", "text", "tgt", "think", "top", "trigger", "unexpected", "unk", "unknown", "video", "vision",
    "word", "added", "break", "global", "instance", "modifier", "response", "step", "tile",
    # Before `pass`
    "backward", "band", "compiler", "custom", "eval", "forward", "graph", "high", "low", "multi", "one", "post", "pre",
    "render", "second", "single", "train", "two",
}  # fmt: skip
_SECRET_KINDS = {
    "access", "account", "admin", "anthropic", "api", "app", "auth", "aws", "azure", "bot", "client", "comet",
    "consumer", "deploy", "encryption", "hf", "hmac", "hub", "licence", "license", "master", "openai", "private",
    "refresh", "secret", "service", "signing", "ssh", "storage", "subscription", "wandb",
}  # fmt: skip
"""Of a key or a token."""
_PUBLIC_KEYS = {"cache", "checkpoint", "data", "dataset", "experiment", "hash", "model", "public", "run", "trial"}


class Secrecy(enum.IntEnum):
    """How much a name says about its value."""

    NONE = 0
    IF_RANDOM = 1
    """As `key`, which mostly names a column."""
    LIKELY = 2
    """As `token`, which can also be a word of a vocabulary."""
    CERTAIN = 3
    PASSWORD = 4
    """Even a number."""


def secrecy_of(name: str) -> Secrecy:
    secrecy = _by_words(name[-_LONGEST_NAME:])
    return Secrecy.NONE if secrecy and is_exempt(name) else secrecy


def is_exempt(name: str) -> bool:
    return name.lstrip("-+") in (env.text("RANKLOG_NOT_SECRET") or "").replace(",", " ").split()


def is_secret(value: str, secrecy: Secrecy) -> bool:
    """Whether a value is one, under a name of this secrecy."""
    if secrecy is Secrecy.NONE or value.lower() in _SWITCHES:
        return False
    if secrecy is Secrecy.IF_RANDOM:
        return bool(_RANDOM_TEXT.fullmatch(value)) and not _PATH.fullmatch(value)
    if _NUMBER.fullmatch(value):
        return secrecy is Secrecy.PASSWORD or (value.isdecimal() and len(value) >= 12)
    return secrecy is Secrecy.PASSWORD or not (_VOCABULARY_TOKEN.fullmatch(value) or _MEASUREMENT.fullmatch(value))


def words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


@functools.lru_cache(maxsize=4096)
def _by_words(name: str) -> Secrecy:
    """The end decides, since `token_dropout` and `password_file` are no secrets. `HF_TOKEN_WRITE` may be one."""
    words = ["", "", *words_of(name)]
    before, last = words[-2:]
    if secrecy := _by_last_words(before, last):
        return secrecy
    if last in ("file", "path", "dir"):
        return Secrecy.NONE
    is_reversed = before in ("token", "key") and last in _SECRET_KINDS
    if is_reversed or any(_by_last_words(*pair) >= Secrecy.CERTAIN for pair in itertools.pairwise(words)):
        return Secrecy.IF_RANDOM
    return Secrecy.NONE


def _by_last_words(before: str, last: str) -> Secrecy:
    if _PASSWORD.search(last) or (last == "pwd" and before not in ("", "old")):
        return Secrecy.PASSWORD
    if _SECRET.search(last) or last in ("authorization", "cookie", "webhook") or (before, last) == ("webhook", "url"):
        return Secrecy.CERTAIN
    if last.endswith("token"):
        kind = last.removesuffix("token") or before
        if kind in _SECRET_KINDS:
            return Secrecy.CERTAIN
        return Secrecy.IF_RANDOM if kind in _MODEL_WORDS else Secrecy.LIKELY
    if last == "tokens" and before in _SECRET_KINDS:
        return Secrecy.IF_RANDOM
    if last in ("pass", "dbpass", "auth"):
        return Secrecy.NONE if before in _MODEL_WORDS else Secrecy.LIKELY
    if last.endswith(("key", "keys")):
        kind = last.rpartition("key")[0] or before
        if kind in _SECRET_KINDS:
            return Secrecy.CERTAIN
        return Secrecy.NONE if kind in _PUBLIC_KEYS else Secrecy.IF_RANDOM
    return Secrecy.IF_RANDOM if last in ("sig", "signature", "pat", "pw", "creds", "bearer", "jwt") else Secrecy.NONE
