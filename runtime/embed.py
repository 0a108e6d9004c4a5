"""The detector in your own program: python runtime/embed.py BUNDLE IMAGE DEPTH."""

import sys

import cv2

from dmcep import Detector

bundle, image_file, depth_file = sys.argv[1:]
detector = Detector(bundle)
image, depth = (cv2.imread(file, cv2.IMREAD_UNCHANGED) for file in (image_file, depth_file))
found = detector(image, depth)
for box, score, kind in zip(found.boxes, found.scores, found.classes, strict=True):
    print(f"{detector.names[kind]} {score:.2f} at {box.round().tolist()}")
