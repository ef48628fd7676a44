"""Takes keys, tokens and passwords out of what a job records.

A secret that is found in the command, the environment or a config is remembered for the whole process, so that it is
also masked where nothing marks it as one, as in an exception's message.
"""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote

from . import secret_shapes
from .secret_names import Secrecy, is_exempt, is_secret, secrecy_of
from .secret_shapes import Span

MASK = "***"
_MOST_REMEMBERED = 1000

_known: set[str] = set()
_surroundings_seen: tuple[int, int] | None = None


def remember(secrets: Iterable[str]) -> None:
    """Also as each would be spelled in a URL or in a `repr`, and each line by itself, as the console has them."""
    for secret in secrets:
        spellings = [secret, quote(secret, safe="", errors="replace"), unquote(secret), repr(secret)[1:-1]]
        spellings += [line for line in secret.split() if len(line) >= 16]
        if len(_known) < _MOST_REMEMBERED:
            _known.update(filter(_is_distinctive, spellings))


def mask_known(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted((secret for secret in secrets if secret in text), key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def mask_data(text: str) -> str:
    """For what a script logs on purpose, such as a model's output: only what cannot be anything but a secret."""
    _look_around()
    text = mask_known(text, tuple(_known))
    return _replace(text, secret_shapes.by_shape(text))


def mask_data_in(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: mask_data_in(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(mask_data_in, value))
    return mask_data(value) if isinstance(value, str) else value


def mask_text(text: str) -> str:
    text = mask_data(text)
    return _replace(text, secret_shapes.by_name(text))


def mask_arguments(arguments: Sequence[str]) -> list[str]:
    masked = []
    for argument, (name, value) in zip(arguments, named_arguments(arguments), strict=True):
        if is_secret(value, _secrecy_of_argument(name)):
            masked.append(argument.removesuffix(value) + MASK)
        else:
            masked.append(argument if is_exempt(name) else mask_text(argument))
    return masked


def mask_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of a JSON-like config, or of its like."""
    learn(settings)
    return {name: _mask_setting(name, value, Secrecy.NONE) for name, value in settings.items()}


def mask_label(label: Any, longest: int) -> Any:
    """A run's name, a tag or its notes. What is no text, or too long, is left for the caller to refuse."""
    return mask_text(label)[:longest] if isinstance(label, str) and len(label) <= longest else label


def learn(settings: Mapping[str, Any]) -> None:
    for name, value in settings.items():
        remember(_secrets_in(name, value, Secrecy.NONE))


def named_arguments(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each argument's name and value, from `NAME=VALUE` or the flag before it. Either may be empty."""
    flag = ""
    for argument in arguments:
        name, equals, value = argument.partition("=")
        follows_secret_flag = _secrecy_of_argument(flag) and not argument.startswith("--")
        if equals and not follows_secret_flag and name.lstrip("-+").replace(".", "_").replace("-", "_").isidentifier():
            yield name, value
        else:
            yield ("", "") if argument.startswith("--") else (flag, argument)
        if argument.startswith("-"):
            flag = "" if equals else argument
        elif not flag.endswith("keys"):  # which takes several values
            flag = ""


def _secrecy_of_argument(name: str) -> Secrecy:
    return Secrecy.CERTAIN if name == "--key" and not is_exempt(name) else secrecy_of(name)


def _mask_setting(name: str, value: Any, inherited: Secrecy) -> Any:
    is_index = type(value) is int and value < 1000  # as in a classifier's `label2id`, which may have a PASSWORD
    if is_index or type(value) is float or is_exempt(name):
        return value
    secrecy = max(secrecy_of(name), inherited)
    if isinstance(value, dict):
        return {mask_data(key): _mask_setting(key, item, _passed_on(secrecy)) for key, item in value.items()}
    if isinstance(value, list):
        items = mask_arguments(value) if _is_command(value) else value
        return [_mask_setting(name, item, secrecy) for item in items]
    if isinstance(value, str | int) and is_secret(str(value), secrecy):
        return MASK
    return mask_text(value) if isinstance(value, str) else value


def _secrets_in(name: str, value: Any, inherited: Secrecy) -> Iterator[str]:
    if not isinstance(value, str | list | dict) or is_exempt(name):
        return
    secrecy = max(secrecy_of(name), inherited)
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _secrets_in(key, item, _passed_on(secrecy))
    elif isinstance(value, list):
        for item in value:
            yield from _secrets_in(name, item, secrecy)
    elif is_secret(value, secrecy):
        yield value
    else:
        yield from (value[start:end] for start, end in secret_shapes.by_name(value))
        for start, end in secret_shapes.by_shape(value):
            user, is_login, password = value[start:end].partition(":")
            yield password if is_login else user


def _passed_on(secrecy: Secrecy) -> Secrecy:
    """All that lies under `credentials` is secret, but a group called `token` may well describe a tokenizer."""
    return Secrecy.CERTAIN if secrecy >= Secrecy.CERTAIN else Secrecy.NONE


def _is_command(items: list[Any]) -> bool:
    return all(isinstance(item, str) for item in items) and any(item.startswith("--") for item in items)


def _is_distinctive(secret: str) -> bool:
    """A password such as `postgres`, or the path of a file of credentials, would be masked where it is none."""
    if MASK in secret or (secret.startswith("/") and os.path.exists(secret)):
        return False
    if secret.isalpha() or secret.isdecimal():
        return len(secret) >= 10
    return len(secret) >= 6


def _look_around() -> None:
    """Again when either has grown, as it does when a script loads a `.env` file."""
    global _surroundings_seen
    arguments = getattr(sys, "argv", [])
    if _surroundings_seen != (sizes := (len(os.environ), len(arguments))):
        _surroundings_seen = sizes
        learn(os.environ.copy())
        for name, value in named_arguments(list(map(str, arguments))):
            remember(_secrets_in(name, value, _secrecy_of_argument(name)))


def _replace(text: str, spans: Iterable[Span]) -> str:
    pieces = []
    done = 0
    for start, end in sorted(spans):
        if start >= done:
            pieces += [text[done:start], MASK]
        done = max(done, end)
    return "".join(pieces) + text[done:]
