"""Tells a store that is down for a while from one that will never take the search's records."""

import re
from collections.abc import Iterator

import requests
from mlflow.exceptions import RestException
from sqlalchemy.exc import OperationalError

_TRY_AGAIN_STATUSES = (408, 429, *range(500, 600))
_NO_ANSWER = (ConnectionError, TimeoutError, requests.ConnectionError, requests.Timeout, requests.exceptions.RetryError)
_ADVICE = {
    401: "It wants credentials: set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN.",
    403: "This user, or this name for the server, is not allowed there.",
}


def is_outage(error: BaseException) -> bool:
    """Whether waiting may help."""
    causes = list(_causes(error))
    if any(isinstance(each, requests.exceptions.SSLError) for each in causes):
        return False
    if refusal := next((each for each in causes if isinstance(each, OperationalError)), None):
        # A database's driver has one class for a server that is down and for a wrong password.
        return any(words in str(refusal).lower() for words in ("refused", "timed out", "timeout", "locked"))
    return _status(error) in _TRY_AGAIN_STATUSES or any(isinstance(each, _NO_ANSWER) for each in causes)


def advice(error: BaseException) -> str:
    """What the user can do about it, where that is known."""
    if missing := next((each for each in _causes(error) if isinstance(each, ModuleNotFoundError)), None):
        return f"This store needs the Python module {missing.name}: install it beside the platform."
    return _ADVICE.get(_status(error) or 0, "")


def _status(error: BaseException) -> int | None:
    """The HTTP status behind the error."""
    for each in _causes(error):
        if isinstance(each, requests.HTTPError) and each.response is not None:
            return each.response.status_code
        if isinstance(each, RestException) and "error_code" in each.json:
            return each.get_http_status_code()
        # For an answer that is not its server's JSON, such as a proxy's, MLflow keeps the status only in its message.
        if found := re.search(r"failed with error code (\d+) !=", str(each)):
            return int(found[1])
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
