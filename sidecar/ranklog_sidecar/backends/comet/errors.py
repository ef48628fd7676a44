"""The SDK's exceptions, as errors that say what happened and whether to try again."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import requests
from comet_ml import exceptions

from ranklog._base import suppress

from ..interface import REFUSALS, BackendError, BusyError, RejectedError, StuckError, explain_status

_NO_ACCESS = exceptions.API_KEY_NOT_REGISTERED, exceptions.NO_WRITE_ACCESS_TO_EXPERIMENT
_NO_SUCH_THING = 400, 404
_FULL = {
    exceptions.IMAGE_UPLOAD_LIMIT_REACHED: "images",
    exceptions.TEXT_SAMPLES_LIMIT_REACHED: "texts",
    exceptions.HISTOGRAM_LIMIT_REACHED: "histograms",
    exceptions.VIDEO_LIMIT_REACHED: "videos",
}
_BAD_PLACES = {
    exceptions.InvalidWorkspace: "Comet has no such workspace",
    exceptions.ServiceAccountWorkspaceRestricted: "this Comet service account may not use the workspace",
    exceptions.ProjectNameIsTooLong: "the project's name is too long for Comet",
    exceptions.ProjectConsideredLLM: "the project is one of Comet's LLM projects",
    exceptions.MaxExperimentNumberReachedException: "the project has as many experiments as Comet allows",
}


class FullError(RejectedError):
    """The experiment takes no more assets of this type."""


@contextlib.contextmanager
def explaining() -> Iterator[None]:
    try:
        yield
    except exceptions.InvalidAPIKey:
        raise BackendError(explain_status("Comet", 401)) from None
    except (exceptions.CometException, requests.RequestException, ValueError) as error:
        raise _explain(error) from None


def asking(question: Callable[[], Any]) -> Any:
    """Comet's answer, or an empty one if it has none. While it is away or refuses the key, nothing is decided."""
    with explaining():
        try:
            return question() or {}
        except exceptions.CometRestApiException as error:
            if error.response.status_code not in _NO_SUCH_THING:
                raise
            return {}


def _explain(error: Exception) -> BackendError:
    if cause := _BAD_PLACES.get(type(error)):
        return StuckError(f"{cause}: {error}" if str(error) else cause)
    response = getattr(error, "response", None)
    found = re.search(r"too many (\d{3}) error|status code:? (\d{3})", str(error))
    status = None
    if response is not None:
        status = response.status_code
    elif found:
        status = int(found[1] or found[2])
    if status is None:
        return BusyError(f"Comet did not take the request: {type(error).__name__}: {str(error)[:300]}")
    message = explain_status("Comet", status)
    body = _body(response)
    code = body.get("sdk_error_code")
    if code in _FULL:
        return FullError(f"the experiment has as many {_FULL[code]} as Comet allows")
    if status == 429:
        wait = response.headers.get("Retry-After-Custom", "") if response is not None else ""
        return BusyError(message, throttled=True, retry_after=min(int(wait), 300) if wait.isdecimal() else 0)
    if status >= 500:
        return BusyError(message)
    message = f"{message} ({body.get('msg') or type(error).__name__})"
    if status in REFUSALS and code not in _NO_ACCESS:
        return RejectedError(message)
    return BackendError(message)


def _body(response: Any) -> dict[str, Any]:
    with suppress(ValueError, TypeError, AttributeError):
        return dict(response.json())
    return {}
