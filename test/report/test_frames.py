import base64

import cv2
import numpy as np

from moh_ros.control.robot import Camera
from moh_ros.data import messages
from moh_ros.data.bags.reader import Entry
from moh_ros.data.images import decompress
from moh_ros.report.frames import Film


def test_a_large_frame_is_turned_as_the_robot_file_says_and_shrunk():
    pixels = np.zeros((720, 1280, 3), np.uint8)
    pixels[:, :640] = 255
    kind, data = "sensor_msgs/msg/CompressedImage", cv2.imencode(".jpg", pixels)[1].ravel()
    message = messages.build(kind, header=messages.header(0), format="jpeg", data=data)
    film = Film(Camera(topic="image", rotate=90), 4)
    film.add(Entry("/image", kind, 0, bytes(messages.typestore().serialize_cdr(message, kind))), 0.0)
    shown = decompress(np.frombuffer(base64.b64decode(film.frames[0][1].partition(",")[2]), np.uint8))
    assert shown.shape == (256, 144, 3) and shown[:120].min() > 250 and shown[136:].max() < 5
