"""Makes farm's own processes cheaper to start and end. A program that only uses `farm.Client` is left as it is."""

import atexit
import gc
import sys

_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_REDIS_METRICS = "opentelemetry.sdk.metrics"
_usual_thresholds: tuple[int, ...] | None = None


def begin() -> None:
    """Call it before the heavy imports. Nearly all that they make lives for good, so collecting it finds nothing."""
    global _usual_thresholds
    _usual_thresholds = _usual_thresholds or gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # or the interpreter would search it all several times more as it exits
    # httpx would import click, rich and pygments for a command line of its own, and does without where this fails.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    # Likewise redis, with a good part of OpenTelemetry's SDK, for metrics that farm never turns on.
    sys.modules.setdefault(_REDIS_METRICS, None)  # type: ignore[arg-type]


def finish() -> None:
    """Call it before any work that lasts. From here on garbage is collected as usual, among new objects only."""
    global _usual_thresholds
    thresholds, _usual_thresholds = _usual_thresholds, None
    if not sys.modules.get(_REDIS_METRICS):
        sys.modules.pop(_REDIS_METRICS, None)  # a plugin may want it
    if thresholds:
        gc.freeze()
        gc.set_threshold(*thresholds)
