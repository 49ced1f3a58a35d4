"""TensorBoard's event files. Its package gives the events' schema, and needs no TensorFlow."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from optbench.common.errors import InputError
from optbench.common.warnings import warn
from optbench.logs import columns
from optbench.logs.formats.interface import Format
from optbench.logs.log_file import LogFile
from optbench.logs.logged_run import Curve, LoggedRun

_FLOATS = (1, 2, 19)  # TensorFlow's numbers for float32, float64 and float16
# A record is the length of its data and a checksum of that length, the data, and its checksum.
_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")


def _records(file: LogFile) -> Iterator[bytes]:
    """The data of each whole record, one at a time, since images can make the file huge."""
    from google_crc32c import value as crc32c

    size = file.path.stat().st_size  # a running writer may add to it meanwhile
    start = 0
    with file.path.open("rb") as stream:
        while start + _HEADER.size <= size:
            header = stream.read(_HEADER.size)
            length, checksum = _HEADER.unpack(header)
            if _masked(crc32c(header[:8])) != checksum:
                raise _damaged(file)
            end = start + _HEADER.size + length + _FOOTER.size
            if end > size:
                break
            data = stream.read(length)
            if _FOOTER.pack(_masked(crc32c(data))) != stream.read(_FOOTER.size):
                raise _damaged(file)
            yield data
            start = end
    if start < size:  # as a writer leaves it that is running, or was killed
        warn("left_out", f"{file.path}: the last record is cut off, so it is left out")


def _masked(checksum: int) -> int:
    """A checksum as the TFRecord format stores it: rotated by 15 bits, plus a constant."""
    rotated = (checksum >> 15) | (checksum << 17)
    return (rotated + 0xA282EAD8) & 0xFFFFFFFF


def _damaged(file: LogFile) -> InputError:
    return file.refusal("is a damaged event file", "copy it again, or remove it")


def _read(file: LogFile) -> Iterator[LoggedRun]:
    with file.reading():
        points, settings = _scalars_and_settings(file)
    folder = file.path.parent
    place, names = _run_of(folder, list(points))
    curves = {}
    for tag, own_points in points.items():
        steps, values = zip(*own_points, strict=True)
        curves[file.renamed(names[tag])] = Curve.of(steps, values)
    # `add_hparams` makes a folder that is named after the time, and repeats final values in it.
    if settings and folder.name.replace(".", "").isdigit() and "." in folder.name:
        place = folder.parent
        curves = {}
    yield LoggedRun(place, curves, settings=settings, appends=True)


def _scalars_and_settings(
    file: LogFile,
) -> tuple[dict[str, list[tuple[int, float]]], dict[str, str]]:
    """Each tag's steps and values, and what `add_hparams` wrote."""
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.util.tensor_util import make_ndarray

    points: dict[str, list[tuple[int, float]]] = defaultdict(list)
    settings: dict[str, str] = {}
    try:
        for record in _records(file):
            event = Event.FromString(record)
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    points[value.tag].append((event.step, value.simple_value))
                elif value.tag == "_hparams_/session_start_info":
                    settings |= _settings(value.metadata.plugin_data.content)
                elif value.tensor.dtype in _FLOATS and not value.tensor.tensor_shape.dim:
                    points[value.tag].append((event.step, make_ndarray(value.tensor).item()))
    except DecodeError:
        raise _damaged(file) from None
    return points, settings


def _settings(content: bytes) -> dict[str, str]:
    from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

    settings = {}
    for name, value in HParamsPluginData.FromString(content).session_start_info.hparams.items():
        if value.HasField("number_value"):
            settings[name] = f"{value.number_value:.15g}"
        else:
            settings[name] = value.string_value
    return settings


def _run_of(folder: Path, tags: list[str]) -> tuple[Path, dict[str, str]]:
    """The run's folder and its metrics' names. Keras and `add_scalars` use a folder per curve."""
    name = folder.name.lower()
    if name in columns.SPLITS:
        other_splits = [folder.with_name(split) for split in columns.SPLITS if split != name]
        for other in (folder.parent, *other_splits):
            if any(other.glob("*tfevents*")):
                return folder.parent, {tag: columns.in_split(name, tag) for tag in tags}
    if len(tags) == 1 and folder.name.startswith(tags[0].replace("/", "_") + "_"):
        return folder.parent, {tags[0]: folder.name}
    return folder, {tag: tag for tag in tags}


def _recognises(file: LogFile) -> bool:
    return "tfevents" in file.path.name and not file.ends_in(".profile-empty")


FORMAT = Format("TensorBoard", _recognises, _read)
