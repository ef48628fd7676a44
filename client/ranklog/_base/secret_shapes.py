"""Finds the secrets in a text, by their own shape or by the name in front of them.

Every search takes linear time: a repetition either is bounded, or ends where the next match could begin.
"""

import re
from collections.abc import Iterator

from .secret_names import Secrecy, is_secret, secrecy_of

Span = tuple[int, int]

KEY_BEGINS = re.compile(r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY")
_COLOR = r"\x1b\[[\d;]{0,20}m"
_TOKENS = (
    r"(?:hf|api_org)_(?!(?:[A-Z][a-z]{2,20}){1,9}\b)[A-Za-z0-9]{20,}",  # Hugging Face, but no class's name
    r"sk-(?=[\w-]{0,40}[A-Za-z0-9]{16})[\w-]{20,}",  # OpenAI and Anthropic
    r"(?:gh[pousr]|github_pat)_\w{20,}",
    r"glpat-[\w-]{20,}",  # GitLab
    r"rl_[0-9a-f_]{48,}",  # ranklog
    r"wandb_v1_\w{20,}",
    r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",  # AWS
    r"AIza[\w-]{35}",  # Google
    r"ya29\.[\w-]{20,}",
    r"(?:xox[abeprs]|xapp)-[\w-]{20,}",  # Slack
    r"(?:gsk|r8|npm|[sr]k_live)_[A-Za-z0-9]{24,}",  # Groq, Replicate, npm and Stripe
    r"(?:nvapi|pypi|xai)-(?=[\w-]{0,40}[A-Za-z0-9]{20})[\w-]{40,}",
    r"dapi[0-9a-f]{32}",  # Databricks
    r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*",  # a JSON Web Token
)
_SHAPES = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        rf"(?:(?<![\w-])|(?<=\\[nt])|(?<=%3D)|{_COLOR})({'|'.join(_TOKENS)})",
        r"://([^/\s:\"']*:[^/\s\"']*)@(?!sha256:)",  # a login, whose user and password may hold an @
        r"://([^/\s:\"'@]+:(?!\d+/)[^\s\"'@/]{0,100}/[^\s\"'@]{0,100})@",  # or a slash
        r"https?://([^/\s:\"'@]+)@",  # a token in place of a login
        r";(?:PWD|Pwd|pwd)=([^;\s\"']+)",  # in an ODBC connection string
        r"login\W{1,6}([0-9a-f]{40})\b",  # as in `wandb login KEY`
        r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/([\w/-]{20,})",
        r"api\.telegram\.org/bot([\w:-]{20,})",
        r"Bearer ((?=[A-Za-z._~+/-]{0,40}\d)[\w.~+/-]{16,}=*)",
        rf"{KEY_BEGINS.pattern}[A-Z ]{{0,6}}-----((?:[^-]|-(?!----))+)",
    )
]

_SPACE = rf"(?:[ \t]|{_COLOR}){{0,40}}"
_ANNOTATION = r": (?:str|Optional\[str\]|str \| None) "
_ASSIGNS = rf"\\{{0,3}}[\"']?\]?{_SPACE}(?:{_ANNOTATION})?(?::|=>|=(?!=)){_SPACE}"
_SEPARATES = r"[\"'], ?(?=[\"'])| +(?:(?:\.{3,}|[|│]|is) +)?"
"""As in a command, a pair, a table or a sentence."""
_NAME_END = re.compile(
    r"(?i:token|keys?|secrets?|pass(?:words?|wd|phrase)?|pwd|credentials?|auth(?:orization)?|cookie|sig(?:nature)?"
    r"|pat|webhook(?:[_-]?url)?)\d?"
    rf"(?P<gap>{_ASSIGNS}|{_SEPARATES})"
)
_NAME = re.compile(r"(?:(?!m[\d;]{0,20}\[\x1b)[\w.-])*[?&]?")
"""Backwards, as far as a color's code, and with the mark that it has in a URL's query."""
_VALUE = re.compile(
    r"""b?"((?:[^"\\\n]|\\.)*)|b?'((?:[^'\\\n]|\\.)*)"""
    r"""|\\{1,3}"([^"\\\n]*)"""  # JSON inside a JSON string
    r"""|[{\[(](?=\\{0,3}["'])([^}\])\n]*)"""
    r"""|(?i:(?:Bearer|Basic|Token|Api-?Key) )?(?![{\[(])(?P<bare>(?:(?![,;&][\w-]{1,40}=)[^\s"'\x1b])+)"""
)
_CODE = re.compile(r"[A-Za-z_]\w*\.[A-Za-z_.]+|[\w.]+[(\[].*|str(\):)?")
_SENTENCE = re.compile(r"(?<=: )[A-Za-z][a-z]{0,11} [a-z]{1,12}(?: |$)")
_WORD = re.compile(r"[A-Za-z_.]{1,19}")
_LONGEST_NAME = 100
_ENOUGH_TO_JUDGE = 200


def by_shape(text: str) -> Iterator[Span]:
    """Tokens of well-known services, logins in URLs, and private keys."""
    for shape in _SHAPES:
        for found in shape.finditer(text):
            yield found.span(1)


def by_name(text: str) -> Iterator[Span]:
    """As in `token=X`, `"password": "X"`, `Authorization: Bearer X` and `--api-key X`."""
    position = 0
    while found := _NAME_END.search(text, position):
        position = found.end()
        name = _name_before(text, found.start("gap"))
        secrecy = secrecy_of(name)
        is_assignment = ":" in found["gap"] or "=" in found["gap"]
        if not is_assignment and (not name.startswith("--") or text.startswith(("--", "'--", '"--'), position)):
            if secrecy < Secrecy.LIKELY:
                continue
            secrecy = Secrecy.IF_RANDOM
        if _starts_secret(text, position, name, secrecy):
            start, position = _value_at(text, position, len(text))
            yield start, position


def _name_before(text: str, end: int) -> str:
    backwards = _NAME.match(text[max(0, end - _LONGEST_NAME) : end][::-1])
    return backwards[0][::-1] if backwards else ""


def _starts_secret(text: str, position: int, name: str, secrecy: Secrecy) -> bool:
    start, end = _value_at(text, position, position + _ENOUGH_TO_JUDGE)
    value = text[start:end]
    if text.startswith(("{", "[", "("), position) and secrecy < Secrecy.CERTAIN:
        return False
    if start == position and not name.startswith(("--", "?", "&")):
        if secrecy < Secrecy.PASSWORD and _CODE.fullmatch(value):  # as a traceback's `token=args.token`
            return False
        if secrecy < Secrecy.PASSWORD and _SENTENCE.match(text, start):  # as in `no credentials: falling back`
            return False
        if secrecy is Secrecy.LIKELY and _WORD.fullmatch(value):  # as in `next token: cat`
            return False
    return is_secret(value, secrecy)


def _value_at(text: str, position: int, limit: int) -> Span:
    """Without its quotes or brackets, or the punctuation that follows a value with none."""
    if (found := _VALUE.match(text, position, limit)) is None:
        return position, position
    start, end = found.span(found.lastindex or 0)
    if bare := found["bare"]:
        end = start + len(bare.rstrip(",;)}]"))
    return start, end
