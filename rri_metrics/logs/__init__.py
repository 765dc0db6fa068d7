"""Record values in order: step-aware logs, a durable store for RL series, and sinks."""

from rri_metrics.logs._logdict import logdict
from rri_metrics.logs._run import RLRun
from rri_metrics.logs._saving import load, save
from rri_metrics.logs._sink import Sink
from rri_metrics.logs._sink_dashboards import MlflowSink, TensorBoardSink, WandbSink
from rri_metrics.logs._sink_text import ConsoleSink, JsonlSink
from rri_metrics.logs._spool import log, spool, tap

__all__ = [
    "ConsoleSink",
    "JsonlSink",
    "MlflowSink",
    "RLRun",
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
