"""Hands one message to Apprise's services, in a length that each of them takes."""

from typing import Any, NamedTuple

from ranklog._backends.notify import urls_in

from ...backends import StuckError

_BRIEF_TITLE = 100
_BRIEF_TEXT = 300
_BETWEEN_PARTS = 32  # for what Apprise puts between a title and a body that share one limit


class Message(NamedTuple):
    """Only the text is cut to fit, so that the link at the end stays."""

    title: str
    text: str
    footer: str


class Services:
    """Those that RANKLOG_NOTIFY names. No error quotes a URL, since it is a secret."""

    def __init__(self, key: str) -> None:
        try:
            import apprise
        except ImportError:
            advice = "install ranklog[notify], and run `ranklog sync`"
            raise StuckError(f"the daemon's Python lacks Apprise; {advice}") from None
        self._apprise = apprise
        asset = apprise.AppriseAsset(async_mode=False)
        asset.http_redirects = False
        self._services = [apprise.Apprise.instantiate(url, asset) for url in urls_in(key)]
        if all(service is None for service in self._services):
            raise StuckError("Apprise does not understand URL number 1 of RANKLOG_NOTIFY")

    def __len__(self) -> int:
        return len(self._services)

    def send(self, message: Message) -> list[str]:
        """Return the names of those that did not take it."""
        failed = []
        for number, service in enumerate(self._services, 1):
            if service is None:
                failed.append(f"URL number {number} of RANKLOG_NOTIFY, which Apprise does not understand,")
            elif not self._send_to(service, message):
                failed.append(str(service.service_name))
        return failed

    def _send_to(self, service: Any, message: Message) -> bool:
        """Apprise cannot know the limit behind a plain webhook, so a long message that is refused goes again, brief."""
        if service.overflow_mode != self._apprise.OverflowMode.SPLIT:  # the URL may ask for that
            service.overflow_mode = self._apprise.OverflowMode.TRUNCATE
            message = message._replace(text=_cut(message.text, _room_in(service, message)))
        brief = message._replace(title=_cut(message.title, _BRIEF_TITLE), text=_cut(message.text, _BRIEF_TEXT))
        return self._notify(service, message) or (brief != message and self._notify(service, brief))

    def _notify(self, service: Any, message: Message) -> bool:
        body = f"{message.text}\n{message.footer}"
        return bool(self._apprise.Apprise([service]).notify(body, message.title, "warning", body_format="text"))


def _room_in(service: Any, message: Message) -> int:
    """Where there is as little as in an SMS, the text comes first, and Apprise cuts the rest."""
    room: int = service.body_maxlen - len(message.footer) - _BETWEEN_PARTS
    if service.title_maxlen <= 0 or service.overflow_amalgamate_title:
        room -= len(message.title)
    return max(room, _BRIEF_TEXT)


def _cut(text: str, most: int) -> str:
    """In the middle: a title ends in what has happened, and an error in its cause."""
    if len(text) <= most:
        return text
    half = (most - len(" ... ")) // 2
    return f"{text[:half]} ... {text[-half:]}"
