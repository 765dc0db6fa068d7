"""The types of optional libraries, which type checkers see and which are never imported."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from torch.utils.tensorboard import SummaryWriter
    from wandb import Run as WandbRun

    from rri_metrics.logs._sinks.event_file import EventFile
else:
    EventFile = MlflowClient = SummaryWriter = WandbRun = object

__all__ = ["EventFile", "MlflowClient", "SummaryWriter", "WandbRun"]
