import base64

import cv2
import numpy as np
import pytest

from moh_ros.control.robot import Camera
from moh_ros.data import messages
from moh_ros.data.bags.reader import Entry
from moh_ros.data.images import decompress
from moh_ros.report.downsampling import Thumbnails, min_max_decimate, rounded, subsample


@pytest.mark.parametrize("count", [101, 1234, 100_003])
def test_decimation_keeps_spikes_and_gaps(count):
    values = np.random.default_rng(0).normal(size=count)
    values[[7, count // 2, -1]] = 50, np.nan, -50
    times, kept = min_max_decimate(np.arange(count), values, 100)
    assert len(times) <= 101 and {7, count // 2, count - 1} <= set(times) and (np.diff(times) > 0).all()
    np.testing.assert_array_equal(kept, values[times])


def test_a_subsample_covers_the_whole():
    assert list(subsample(range(1000), 4)) == [0, 250, 500, 750]
    assert subsample([], 4) == [] and subsample([1, 2], 4) == [1, 2]


def test_what_is_not_finite_becomes_null():
    assert rounded([[1.23456, np.nan], [np.inf, 2]]) == [[1.235, None], [None, 2]]
    assert rounded(np.nan) is None


def test_a_large_frame_is_turned_as_the_robot_file_says_and_shrunk():
    pixels = np.zeros((720, 1280, 3), np.uint8)
    pixels[:, :640] = 255
    kind, data = "sensor_msgs/msg/CompressedImage", cv2.imencode(".jpg", pixels)[1].ravel()
    message = messages.build(kind, header=messages.header(0), format="jpeg", data=data)
    thumbnails = Thumbnails(Camera(topic="image", rotate=90), 4)
    thumbnails.add(Entry("/image", kind, 0, bytes(messages.typestore().serialize_cdr(message, kind))), 0.0)
    shown = decompress(np.frombuffer(base64.b64decode(thumbnails.frames[0][1].partition(",")[2]), np.uint8))
    assert shown.shape == (256, 144, 3) and shown[:120].min() > 250 and shown[136:].max() < 5
