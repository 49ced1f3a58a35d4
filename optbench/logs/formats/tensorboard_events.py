"""TensorBoard's event files, read by TensorBoard's own reader, which needs no TensorFlow."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from optbench.common.warnings import warn
from optbench.logs import columns
from optbench.logs.formats.interface import Curve, Format, LogFile, LoggedRun

_FLOATS = (1, 2, 19)  # TensorFlow's numbers for float32, float64 and float16


def _events(file: LogFile) -> Iterator[Any]:
    from unittest import mock

    import google_crc32c
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.tensorflow_stub import errors, pywrap_tensorflow

    # An absolute path cannot be taken for a URL.
    reader = pywrap_tensorflow.PyRecordReader_New(str(file.path.absolute()))
    try:
        # Its own checksum is a Python loop over every byte, images included.
        with mock.patch.object(pywrap_tensorflow, "crc32c", google_crc32c.value):
            while True:
                reader.GetNext()
                yield Event.FromString(reader.record())
    except errors.OutOfRangeError:
        return
    except (errors.OpError, DecodeError) as error:
        # A writer that is running, or was killed, leaves its last record unfinished.
        if "has truncated record" not in str(error):
            raise file.refusal("is a damaged event file", "copy it again, or remove it") from None
        warn("left_out", f"{file.path}: the last record is cut off, so it is left out")


def _read(file: LogFile) -> Iterator[LoggedRun]:
    from tensorboard.util.tensor_util import make_ndarray

    logged: dict[str, list[tuple[int, float]]] = defaultdict(list)
    settings: dict[str, str] = {}
    with file.reading():
        for event in _events(file):
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    logged[value.tag].append((event.step, value.simple_value))
                elif value.tag == "_hparams_/session_start_info":
                    settings |= _settings(value.metadata.plugin_data.content)
                elif value.tensor.dtype in _FLOATS and not value.tensor.tensor_shape.dim:
                    logged[value.tag].append((event.step, make_ndarray(value.tensor).item()))
    folder = file.path.parent
    place, names = _run_of(folder, list(logged))
    curves = {file.ours(names[tag]): Curve.of(*zip(*x, strict=True)) for tag, x in logged.items()}
    # `add_hparams` makes a folder that is named after the time, and repeats final values in it.
    if settings and folder.name.replace(".", "").isdigit() and "." in folder.name:
        place, curves = folder.parent, {}
    yield LoggedRun(place, curves, settings=settings, appends=True)


def _settings(content: bytes) -> dict[str, str]:
    from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

    values = HParamsPluginData.FromString(content).session_start_info.hparams
    return {
        name: f"{x.number_value:.15g}" if x.HasField("number_value") else x.string_value
        for name, x in values.items()
    }


def _run_of(folder: Path, tags: list[str]) -> tuple[Path, dict[str, str]]:
    """The run's folder and its metrics' names. Keras and `add_scalars` use a folder per curve."""
    name = folder.name.lower()
    if name in columns.SPLITS:
        others = [folder.parent, *(folder.with_name(x) for x in columns.SPLITS if x != name)]
        if any(any(other.glob("*tfevents*")) for other in others):
            return folder.parent, {tag: columns.in_split(name, tag) for tag in tags}
    if len(tags) == 1 and folder.name.startswith(tags[0].replace("/", "_") + "_"):
        return folder.parent, {tags[0]: folder.name}
    return folder, {tag: tag for tag in tags}


FORMAT = Format(
    "TensorBoard",
    lambda file: "tfevents" in file.path.name and not file.ends_in(".profile-empty"),
    _read,
)
