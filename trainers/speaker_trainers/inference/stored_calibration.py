"""A calibration as journals and models store it. Light, because reading a journal imports it."""

from typing import Annotated, Any

from pydantic import AfterValidator

# Beyond any label.
_FAR = 1e9


def _as_bands(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 1 also has intervals whose half-width is max(floor, intercept + slope * prediction)."""
    if "intercept" not in stored:
        return stored
    floor, intercept, slope = (stored[name] for name in ("floor", "intercept", "slope"))
    bend = min(_FAR, max(-_FAR, (floor - intercept) / slope)) if slope else 0.0
    at = [-2 * _FAR, bend, 2 * _FAR]
    reach = [max(floor, intercept + slope * each) for each in at]
    return {"at": at, "below": reach, "above": reach}


StoredCalibration = Annotated[dict[str, Any], AfterValidator(_as_bands)]
