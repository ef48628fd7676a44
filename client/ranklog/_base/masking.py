"""Takes keys, tokens and passwords out of text before it is recorded."""

import re
from collections.abc import Collection, Iterable

MASK = "***"
# Whole words, so that --tokenizer and --max-tokens stay readable.
_SECRET_NAME = re.compile(
    r"(^|[-_.])(api-?_?key|(access|secret|private|auth|wandb|comet)[-_]?key|token|secret|password|passwd|credentials?|auth)$|^-*key$",
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(r"\b(hf_\w{20,}|sk-[\w-]{20,}|gh[pousr]_\w{20,}|rl_[0-9a-f_]{48,}|wandb_v1_\w{20,})")
URL_LOGIN = re.compile(r"(?<=://)[^/\s@]+(?=@)")


def mask_text(text: str, secrets: Collection[str]) -> str:
    return _SECRET_VALUE.sub(MASK, URL_LOGIN.sub(MASK, mask_known(text, secrets)))


def mask_known(text: str, secrets: Collection[str]) -> str:
    """A script's arguments often go into its config whole, with the key that it also passes to `init()`."""
    for secret in secrets:
        text = text.replace(secret, MASK)
    return text


def mask_arguments(arguments: Iterable[str], secrets: Collection[str]) -> list[str]:
    masked: list[str] = []
    follows_secret_flag = False
    for argument in arguments:
        name, equals, _ = argument.partition("=")
        if follows_secret_flag and not argument.startswith("--"):
            masked.append(MASK)
        else:
            masked.append(f"{name}={MASK}" if equals and _SECRET_NAME.search(name) else mask_text(argument, secrets))
        follows_secret_flag = argument.startswith("-") and not equals and bool(_SECRET_NAME.search(name))
    return masked
