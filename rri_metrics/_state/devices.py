"""What accelerators ask of a metric that keeps tensors from one call to the next."""

from collections.abc import Iterable

import torch

_CPU = torch.device("cpu")


class Streams:
    """The CUDA streams that have touched one store. With a single one, nothing ever waits."""

    def __init__(self) -> None:
        self.seen: set[torch.cuda.Stream] = set()

    def admit(self, devices: Iterable[torch.device], home: torch.device) -> None:
        """Note the streams of a batch on these devices, or refuse it."""
        for device in devices:
            if device.type == "meta" and home.type != "meta":
                raise ValueError(
                    f'Expected tensors that hold values, got one on "meta" for a metric on {home}.'
                )
            if device.type == "cuda":
                self.seen.add(torch.cuda.current_stream(device))

    def meet(self, home: torch.device) -> None:
        """Make the streams wait for each other, but not the host for them.

        Before tensors of another stream are read, they must have been written. Before they are
        freed, the reading must be over, since their own stream will reuse the memory.
        """
        if home == _CPU and not self.seen:
            return
        if home.type == "cuda":
            self.admit([home], home)
        for device in {stream.device for stream in tuple(self.seen)}:
            current = torch.cuda.current_stream(device)
            self.seen.add(current)
            others = [x for x in tuple(self.seen) if x.device == device and x != current]
            for other in others:
                current.wait_stream(other)
            for other in others:
                other.wait_stream(current)


def refuse_graph_capture() -> None:
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():  # type: ignore[no-untyped-call]
        raise RuntimeError(
            "A metric cannot be updated while a CUDA graph is captured, because replays would not "
            "count. Update it with the graph's outputs after each replay."
        )
