"""Opens capture devices and network streams as a `Feed` for live tracking.

Such sources do not wait, so a frame that is not taken in time is dropped.
"""

import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from itertools import dropwhile
from pathlib import Path
from threading import Condition, Event, Thread
from time import perf_counter, sleep

import cv2
import numpy as np

from endo4d.data.calibration import read_calibration
from endo4d.data.decode import MAX_FRAME_PIXELS, make_too_large_error
from endo4d.data.decoding_options import DECODING
from endo4d.data.feed import FedFrame, Feed, make_feed
from endo4d.data.footage import Footage, choose_pinhole
from endo4d.data.images import DAMAGED, Images
from endo4d.data.interlacing import measure_combing
from endo4d.data.options import ReadOptions
from endo4d.data.stacking import detect_stacking, split_eyes, split_stacked_stereo
from endo4d.errors import Endo4dError
from endo4d.imaging.legends import RgbImage

ArrivingImages = Generator[tuple[float | None, RgbImage, bool], None, None]
"""Yields each image's timestamp in seconds if it has one, the image, and whether it is damaged.

A lost signal raises `ConnectionError`.
"""

SCHEMES = "rtsp", "rtsps", "rtmp", "rtmps", "rtp", "srt", "udp", "tcp", "http", "https"
_DEVICE = re.compile(r"/dev/(video\d+|v4l/.+)")
_ADDRESS = re.compile(r"([^/?#]*@)?(?P<host>([\w.-]+|\[[\da-fA-F:.]+\])(:\d{1,5})?)([/?#][^@]*)?")
_OVERSIZED_REQUEST = 8192, 8192  # larger than any capture device, so the driver picks its largest size


def is_stream(source: object) -> bool:
    """Return whether `source` is a URL, a named pipe, a capture device or its number. A file of that name wins."""
    name = str(source)
    if not isinstance(source, str | Path | int) or _DEVICE.fullmatch(name):
        return isinstance(source, str | Path | int)
    if re.match(r"[a-zA-Z][\w+]+://", name):
        return True
    return Path(name).is_fifo() or (name.isdecimal() and not Path(name).exists())


def open_stream_feed(source: str | Path | int, options: ReadOptions) -> Feed:
    """Open a stream, and wait for its first frame, which shows the size and whether there are two eyes."""
    name, warnings = redact_url(str(source)), list[str]()
    is_device = name.isdecimal() or _DEVICE.fullmatch(name)
    if "://" in name and name.partition("://")[0].lower() not in SCHEMES:
        raise Endo4dError(
            name, "is no kind of stream that endo4d reads", f"give a file, or one of {', '.join(SCHEMES)}"
        )
    arrivals = _read_capture_device(name, options) if is_device else _read_network_stream(str(source), warnings)
    try:
        stamp, first, _ = next(arrivals)
    except (ConnectionError, StopIteration) as error:
        remedy = "check that it is there, is sending, and is not held by another program"
        raise Endo4dError(name, f"gives no video ({str(error) or 'it is empty'})", remedy) from None
    if first[..., 0].size > MAX_FRAME_PIXELS:
        raise make_too_large_error(Path(name), "{1}x{0}".format(*first.shape))
    unsplit = Images(
        Path(name), [0], np.zeros(1, int), first.shape[1::-1], lambda _: iter([(first,)]), "as they arrive"
    )
    stacking = options.stereo or detect_stacking(unsplit, 0)
    if stacking == "none" and not options.stereo and first.std() < 2:
        warnings.append(f"{name}: its first frame is blank, so one eye is assumed; if there are two, set --stereo")
    if stacking == "none" and not options.stereo and measure_combing(first) > DECODING.interlacing.min_combing_ratio:
        cause = "its even and odd rows differ, as in interlaced video"
        warnings.append(f"{name}: {cause}; if they are two eyes in turn, give --stereo interleaved")
    images = split_stacked_stereo(unsplit, replace(options, stereo=stacking))
    footage = Footage(
        "capture device" if is_device else "stream", images, choose_pinhole(images, None, options, warnings)
    )
    feed, _ = make_feed(f"<{name}>", footage, options, warnings)

    def read_frames() -> Generator[FedFrame, None, None]:
        reader = _LatestFrameReader(arrivals, _Arrival(0, stamp, first, perf_counter()), options)
        try:
            for arrival in reader:
                eyes = (arrival.image,) if stacking == "none" else split_eyes(arrival.image, stacking)
                frame = feed.make_frame(arrival.position, arrival.seconds, eyes, DAMAGED if arrival.is_damaged else "")
                feed.dropped = reader.dropped
                yield replace(frame, waited=perf_counter() - arrival.arrived_at)
            if reader.loss_reason:
                warnings.append(f"{name}: the signal was lost ({reader.loss_reason}), so the run ends there")
        finally:
            reader.stop()

    feed.frames = read_frames()
    return feed


@dataclass(frozen=True, eq=False)
class _Arrival:
    """An image as it came from the stream. `arrived_at` is on the clock of `perf_counter`."""

    position: int
    seconds: float | None
    image: RgbImage
    arrived_at: float
    is_damaged: bool = False


class _LatestFrameReader:
    """Reads every frame on a thread, and keeps only the latest that was not yet taken."""

    def __init__(self, arrivals: ArrivingImages, first: _Arrival, options: ReadOptions) -> None:
        self._arrivals, self._first, self._options = arrivals, first, options
        self._changed, self._stopped = Condition(), Event()
        self._waiting: list[_Arrival] = []
        self._ended, self._has_delivered, self.dropped, self.loss_reason = False, False, 0, ""
        self._thread = Thread(target=self._read, daemon=True)
        self._thread.start()

    def __iter__(self) -> Iterator[_Arrival]:
        while True:
            with self._changed:
                if (
                    not self._changed.wait_for(
                        lambda: self._waiting or self._ended, 2 * DECODING.live.silence_timeout_s
                    )
                    and self._has_delivered
                ):
                    self.loss_reason = f"nothing came for {2 * DECODING.live.silence_timeout_s:g} s"
                if (self.loss_reason and not self._waiting) or (self._ended and not self._waiting):
                    return
                if not self._waiting:
                    continue
                arrival, self._has_delivered = self._waiting.pop(0), True
            yield arrival

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join(1)

    def _read(self) -> None:
        (start, stop), fps, first = self._options.frames or (None, None), self._options.fps, self._first
        stamp, image, is_damaged, position, frame_seconds = first.seconds, first.image, False, 0, -1.0
        try:
            while not self._stopped.is_set():
                arrived_at = perf_counter()
                seconds = (
                    arrived_at - first.arrived_at if stamp is None or first.seconds is None else stamp - first.seconds
                )
                frame_seconds = position / fps if fps else max(seconds, frame_seconds + 1e-4, 0)
                if position >= (start or 0):
                    self._enqueue(_Arrival(position, frame_seconds, image, arrived_at, is_damaged))
                if (position := position + 1) == stop:
                    break
                stamp, image, is_damaged = next(self._arrivals)
        except StopIteration:
            pass
        except ConnectionError as error:
            self.loss_reason = str(error)
        finally:
            self._arrivals.close()
            with self._changed:
                self._ended = True
                self._changed.notify()

    def _enqueue(self, arrival: _Arrival) -> None:
        with self._changed:
            if len(self._waiting) > (not self._has_delivered):  # never drop the first frame: tracks start in it
                self._waiting.pop()
                self.dropped += 1
            self._waiting.append(arrival)
            self._changed.notify()


def _read_network_stream(url: str, warnings: list[str]) -> ArrivingImages:
    """Decode a URL or a named pipe with FFmpeg. A recording is slowed to its own frame rate."""
    import av  # folders of images need not wait for the video library

    from endo4d.data.video_color import ColorConverter, describe_color_conversion
    from endo4d.data.video_container import open_container
    from endo4d.data.video_damage import decode_pictures
    from endo4d.data.video_orientation import Orientation

    # What comes from the network may name further addresses, but no file of this machine.
    (scheme, is_url, rest), to_rgb = url.partition("://"), ColorConverter()
    allowed = ",".join([*SCHEMES, "tls", "crypto"]) if is_url else "file"
    address = f"{scheme.lower()}://{rest}" if is_url else f"file:{url}"
    # FFmpeg's log quotes the URL. It is off unless the calling program has turned it on, and then goes nowhere.
    capture_log = av.logging.Capture

    def read_packets(packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        while True:
            with capture_log():
                packet = next(packets, None)
            if packet is None:
                return
            yield packet

    try:
        with capture_log():
            options = {"protocol_whitelist": allowed, "analyzeduration": "200000"}
            container = open_container(
                address, options, (DECODING.live.open_timeout_s, DECODING.live.silence_timeout_s)
            )
        with container:
            if not isinstance(stream := container.streams.best("video"), av.VideoStream):
                return
            # With slice threads H.264's decoder does not report damage, and frame threads would add delay.
            stream.codec_context.thread_count = 1
            pictures = decode_pictures(stream, read_packets(container.demux(stream)), skips_errors=True)
            start_time, orientation = None, None
            # A stream may be joined in mid-packet. Skip the damage, since tracks start in the first frame.
            for frame, is_damaged in dropwhile(lambda picture: picture.is_damaged, pictures):
                if container.duration and frame.time is not None:  # a recording, which comes as fast as it can
                    start_time = start_time or perf_counter() - frame.time
                    sleep(min(max(start_time + frame.time - perf_counter(), 0), DECODING.live.silence_timeout_s))
                if orientation is None:
                    describe_color_conversion(redact_url(url), frame, warnings)
                    orientation = Orientation.from_frame(frame)
                yield frame.time, orientation.apply(to_rgb(frame)), is_damaged
    except av.ProtocolNotFoundError:
        remedy = "have another program, such as ffmpeg, relay it as MPEG-TS to a named pipe, and give that pipe"
        raise Endo4dError(redact_url(url), f"the installed PyAV was built without {scheme}", remedy) from None
    except av.FFmpegError as error:
        raise ConnectionError("it fell silent" if isinstance(error, av.ExitError) else error.strerror) from None


def _read_capture_device(name: str, options: ReadOptions) -> ArrivingImages:
    """Read a capture device with OpenCV, at the calibration's size if it has that, or else at its largest."""
    sizes = _list_calibrated_sizes(options)
    device = cv2.VideoCapture(int(name) if name.isdecimal() and len(name) < 4 else name)
    try:
        if not device.isOpened():
            raise ConnectionError("it cannot be opened")
        # OpenCV opens a device at 640x480. Asked for a size that it lacks, a driver takes the nearest that it has.
        for width, height in [*sizes, _OVERSIZED_REQUEST]:
            device.set(cv2.CAP_PROP_FRAME_WIDTH, width)
            device.set(cv2.CAP_PROP_FRAME_HEIGHT, height)
            if (device.get(cv2.CAP_PROP_FRAME_WIDTH), device.get(cv2.CAP_PROP_FRAME_HEIGHT)) == (width, height):
                break
        last = perf_counter()
        while perf_counter() - last < DECODING.live.silence_timeout_s:
            is_read, image = device.read()
            if is_read:
                yield None, cv2.cvtColor(image, cv2.COLOR_BGR2RGB), False
                last = perf_counter()
            else:
                sleep(0.02)
        raise ConnectionError("it fell silent")
    finally:
        device.release()


def _list_calibrated_sizes(options: ReadOptions) -> list[tuple[int, int]]:
    """Return the sizes of frame that `--calibration` could be for, the likeliest first."""
    calibration = read_calibration(Path(options.calibration), stereo=False) if options.calibration else None
    if calibration is None or calibration.size is None:
        return []
    width, height = calibration.size
    one, wide, tall = (width, height), (2 * width, height), (width, 2 * height)
    by_stacking = {"none": [one], "side-by-side": [wide], "top-bottom": [tall], "interleaved": [one, tall]}
    return by_stacking.get(options.stereo or "", [wide, tall, one] if calibration.right else [one])


def redact_url(name: str) -> str:
    """Reduce a URL to its scheme, host and port, for messages and the run's record. Any other part may hold a key."""
    scheme, is_url, rest = name.partition("://")
    if not is_url:
        return name
    # A password may hold a bare / ? or #, so with an @ after one of those, no part is surely the host.
    address = _ADDRESS.fullmatch(rest)
    return f"{scheme}://{address['host'] if address else '...'}"
