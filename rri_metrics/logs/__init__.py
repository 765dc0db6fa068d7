"""Record values in order: step-aware logs, a durable store for RL series, and sinks."""

from rri_metrics.logs._logdict.core import logdict
from rri_metrics.logs._logdict.saving import load, save
from rri_metrics.logs._logdict.spool import log, spool, tap
from rri_metrics.logs._run.reading import SeriesInfo
from rri_metrics.logs._run.run import Applied, Latest, RLRun
from rri_metrics.logs._sinks.base import Sink
from rri_metrics.logs._sinks.dashboards import MlflowSink, TensorBoardSink, WandbSink
from rri_metrics.logs._sinks.text import ConsoleSink, JsonlSink

__all__ = [
    "Applied",
    "ConsoleSink",
    "JsonlSink",
    "Latest",
    "MlflowSink",
    "RLRun",
    "SeriesInfo",
    "Sink",
    "TensorBoardSink",
    "WandbSink",
    "load",
    "log",
    "logdict",
    "save",
    "spool",
    "tap",
]
