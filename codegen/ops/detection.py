"""TFLite_Detection_PostProcess: decodes boxes, and keeps the best that do not overlap too much."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from codegen.ir import Array, Op, Shape
from codegen.ops.base import Operator, Signature
from codegen.ops.selection import PART, PARTS
from codegen.ops.sliding import require_rank
from codegen.support.errors import BadLayer, Obstacle

_VALUES = "float32|quantised uint8|quantised int8"
_SCALES = ("y_scale", "x_scale", "h_scale", "w_scale")
_COUNTS = ("max_detections", "num_classes")


class Detection(Operator):
    """Its parts are the boxes, their classes, their scores, and how many were found."""

    signatures = {"float32": Signature((_VALUES,) * 3, "float32")}
    is_custom = has_parts = True

    def obstacles(self, op: Op) -> Iterator[Obstacle]:
        for name in (*_SCALES, *_COUNTS, "nms_iou_threshold", "nms_score_threshold"):
            value, least = op.options.get(name), -math.inf if "score" in name else 0
            if (
                not isinstance(value, int if name in _COUNTS else int | float)
                or not least < value < 2**16
            ):
                yield Obstacle(f"its option {name} is missing or out of range")
        if op.options.get("max_classes_per_detection", 1) != 1 or op.options[PARTS] != 4:
            yield Obstacle(
                "it must have four outputs, and one class for each detection",
                "Export the model with max_classes_per_detection=1.",
            )

    def output_shape(self, op: Op) -> Shape:
        batch, boxes, codes = require_rank(op.input(0), 3, "boxes tensor")
        *leading, scored = require_rank(op.input(1), 3, "scores tensor")
        fits = (batch, leading, op.input(2).shape) == (1, [1, boxes], (boxes, 4))
        if not fits or codes < 4 or not 0 <= scored - op.options["num_classes"] <= 1:
            raise BadLayer("its boxes, scores and anchors do not fit together")
        most = op.options["max_detections"]
        return [(1, most, 4), (1, most), (1, most), (1,)][int(op.options[PART])]

    def per_class(self, op: Op) -> int | None:
        """The most of one class, if boxes suppress only those of their own class."""
        return (
            int(op.options.get("detections_per_class", 100))
            if op.options.get("use_regular_nms")
            else None
        )

    def reference(self, op: Op, inputs: Sequence[Array]) -> Array:
        codes, scores, anchors = (
            (values.astype(np.float32) - t.zero_point).reshape(op.input(2).shape[0], -1) * t.scale
            for values, t in zip(inputs, op.present_inputs, strict=True)
        )
        codes = codes[:, :4] / np.array([op.options[name] for name in _SCALES], np.float32)
        centres, halves = (
            codes[:, :2] * anchors[:, 2:] + anchors[:, :2],
            np.exp(codes[:, 2:]) / 2 * anchors[:, 2:],
        )
        corners = np.hstack([centres - halves, centres + halves])
        found = list(self._suppress(op, corners, scores[:, -op.options["num_classes"] :]))
        results = np.zeros((op.options["max_detections"], 6))
        for place, (box, label, score) in enumerate(found):
            results[place] = *corners[box], label, score
        return [results[:, :4], results[:, 4], results[:, 5], np.array(len(found))][
            int(op.options[PART])
        ]

    def _suppress(self, op: Op, corners: Array, scores: Array) -> Iterator[tuple[int, int, float]]:
        """Of equal scores, the lower class comes first, and then the lower box."""
        per_class, areas = self.per_class(op), (corners[:, 2:] - corners[:, :2]).prod(axis=1)
        rivals = scores.max(axis=1)[None] if per_class is None else scores.T
        is_open, taken = rivals >= op.options["nms_score_threshold"], np.zeros(len(rivals), int)
        while is_open.any() and taken.sum() < op.options["max_detections"]:
            group, box = divmod(int(np.where(is_open, rivals, -np.inf).argmax()), len(corners))
            yield box, int(scores[box].argmax()) if per_class is None else group, rivals[group, box]
            sides = np.minimum(corners[:, 2:], corners[box, 2:]) - np.maximum(
                corners[:, :2], corners[box, :2]
            )
            shared = np.maximum(sides, 0).prod(axis=1)
            too_close = shared / (areas + areas[box] - shared) > op.options["nms_iou_threshold"]
            taken[group] += 1
            is_open[group] &= ~(too_close & (areas > 0) & (areas[box] > 0)) & (
                taken[group] != per_class
            )
            is_open[group, box] = False


DETECTION = Detection()

OPERATORS = {"TFLite_Detection_PostProcess": DETECTION}
