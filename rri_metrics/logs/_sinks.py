"""The sinks, in one place."""

from rri_metrics.logs._sink_dashboards import MlflowSink, TensorBoardSink, WandbSink
from rri_metrics.logs._sink_text import ConsoleSink, JsonlSink

__all__ = ["ConsoleSink", "JsonlSink", "MlflowSink", "TensorBoardSink", "WandbSink"]
