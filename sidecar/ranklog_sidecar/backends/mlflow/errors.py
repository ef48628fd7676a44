"""What MLflow's client raises, as the errors that an exporter acts on."""

import contextlib
import re
from collections.abc import Iterator

from ranklog._backends import mlflow_keys as keys
from ranklog._base.masking import mask_text

from ..interface import BackendError, BusyError, RejectedError, explain_status
from .sdk import MlflowException

_SIGN_IN = f"set {keys.TOKEN}, or {keys.USER} and {keys.PASSWORD}, and run `ranklog sync`"
_SECRET_NAME = re.compile("TOKEN|PASSWORD|SECRET|KEY|CONNECTION_STRING|URI")
# For a reply that is not MLflow's own, the client keeps the status only in its message.
_STATUS = re.compile(r"too many (\d{3}) error responses|failed with error code (\d{3})")


class MissingError(BackendError):
    """The store has no such thing."""


@contextlib.contextmanager
def explained(key: str | None) -> Iterator[None]:
    try:
        yield
    except BackendError:
        raise
    except ImportError as error:
        advice = "install it in the daemon's Python, and run `ranklog sync`"
        raise BackendError(f"MLflow needs {error.name or error} for this store; {advice}") from None
    except Exception as error:  # behind the client are HTTP, SQLAlchemy and the SDKs of every cloud
        raise _translated(error, _without_secrets(str(error), key)) from None


def _translated(error: Exception, message: str) -> BackendError:
    said = " ".join(message.split())
    status = _status(error)
    if status is None:
        cause = said.rpartition("Caused by ")[2]
        return BusyError(f"MLflow or its file store cannot be reached: {type(error).__name__}: {cause[:400]}")
    if status == 429:
        return BusyError(explain_status("MLflow", status), throttled=True)
    answer = f"MLflow answered {status}: {_SIGN_IN if status == 401 else said[:400]}"
    if status == 408 or status >= 500:
        return BusyError(answer)
    if getattr(error, "error_code", None) == "RESOURCE_DOES_NOT_EXIST":
        return MissingError(answer)
    return RejectedError(answer) if status in (400, 413) else BackendError(answer)


def _status(error: Exception) -> int | None:
    if found := _STATUS.search(str(error)):
        return int(found[1] or found[2])
    if isinstance(error, MlflowException):
        return None if str(error).startswith("API request to") else int(error.get_http_status_code())
    return getattr(getattr(error, "response", None), "status_code", None)


def _without_secrets(message: str, key: str | None) -> str:
    for name, value in keys.from_key(key).items():
        if len(value) >= 8 and _SECRET_NAME.search(name):
            message = message.replace(value, "[key]")
    return mask_text(message)
