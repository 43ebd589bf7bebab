#!/usr/bin/env bash
# Runs the demo, a compile for each target and the commands that load other libraries, on the lowest
# version of each dependency. It needs Python 3.11, for which those have wheels, and the Arm tools.
set -euo pipefail
cd "$(dirname "$0")/.."

work=build/lowest
"${PYTHON:-python3}" -m venv "$work/venv"
bin=$PWD/$work/venv/bin
"$bin/python" tools/lowest_versions.py > "$work/requirements.txt"
"$bin/pip" install --quiet --requirement "$work/requirements.txt" --editable .

# The stamp tells make that this environment is complete.
touch "$work/venv/installed"
make demo VENV="$work/venv"

for file in targets/*.toml; do
    target=$(basename "$file" .toml)
    for model in shapes.tflite shapes.onnx; do
        "$bin/lite2c" compile "examples/$model" --target "$target" -o "$work/$target-$model" > /dev/null
    done
done
"$bin/lite2c" build examples/lite2c.toml --check
"$bin/lite2c" inspect examples/shapes.onnx --html "$work/shapes.html"
"$bin/lite2c" diff "$work/host-shapes.tflite" "$work/host-shapes.tflite"
"$bin/lite2c" bench examples/shapes.tflite --target nucleo-l4r5zi

# The README's path from a float ONNX file.
(
    examples=$PWD/examples
    cd "$work"
    "$bin/python" "$examples/draw_shapes.py"
    "$bin/lite2c" quantize "$examples/shapes.onnx" calibration.npz -o shapes.onnx
    "$bin/lite2c" evaluate shapes.onnx test.npz --min-accuracy 90%
)

# Pictures and sound each have a library of their own.
"$bin/python" - "$work" <<'PYTHON'
import sys

import numpy as np
import soundfile
from PIL import Image

import lite2c

(picture,) = lite2c.load("examples/shapes.tflite").inputs
pixels = np.zeros(picture["shape"][1:3], np.uint8)
Image.fromarray(pixels).save(f"{sys.argv[1]}/black.png")
soundfile.write(f"{sys.argv[1]}/silence.wav", np.zeros(16), 16000)
assert soundfile.info(f"{sys.argv[1]}/silence.wav").frames == 16
PYTHON
"$bin/lite2c" run examples/shapes.tflite "$work/black.png" --pixel-range 0 1

# pyserial's loop:// opens, and gives back each request, which is no monitor's reply.
("$bin/lite2c" bench examples/shapes.tflite --port loop:// --timeout 0.2 2>&1 || true) | grep "No monitor answered"
