"""Synthesises four words that are glides between vowels, in voices that differ with the seed.

`python speak.py eye you` writes half a second for each word, as raw 16-bit samples at 16 kHz.
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

RATE, SAMPLES = 16_000, 8000
# The first two resonances of the vocal tract, in Hz, for the vowels of "father", "see" and "too".
AH, EE, OO = (750, 1200), (290, 2300), (320, 800)
# In the order of the model's outputs, and of the names in main.c.
WORDS = {"nothing": None, "eye": (AH, EE), "ow": (AH, OO), "we": (OO, EE), "you": (EE, OO)}


def spoken(word: str, rng: np.random.Generator) -> Array:
    """Samples from -1 to 1, at any pitch, pace and strength, in noise."""
    sound = rng.normal(0, 10 ** rng.uniform(-3, -1.7), SAMPLES)
    if (vowels := WORDS[word]) is None:
        return sound
    length = int(rng.uniform(0.5, 0.95) * SAMPLES)
    time = np.linspace(0, 1, length)
    pitch = rng.uniform(90, 250) * (1 + rng.uniform(-0.2, 0.1) * time)
    glide = 1 / (1 + np.exp(-12 * (time - rng.uniform(0.35, 0.65))))
    first, last = np.multiply(vowels, rng.uniform(0.9, 1.15) * rng.normal(1, 0.04, (2, 2)))
    harmonics = np.arange(1, 3500 // pitch[0], dtype=np.float32)[:, None]
    # Each harmonic of the pitch is as strong as it is near to a resonance.
    resonances = (first[:, None] + (last - first)[:, None] * glide).astype(np.float32)
    gains = sum(1 / (1 + ((harmonics * np.float32(pitch) - own) / 90) ** 2) for own in resonances)
    phase = np.float32(2 * np.pi * np.cumsum(pitch) / RATE)
    voice = (gains * np.sin(harmonics * phase)).sum(axis=0) * np.sin(np.pi * time**0.7).clip(
        0
    ) ** 0.5
    start = rng.integers(SAMPLES - length)
    sound[start : start + length] += voice * rng.uniform(0.1, 0.8) / np.abs(voice).max()
    return sound


if __name__ == "__main__":
    voices = np.random.default_rng(1)
    for name in sys.argv[1:]:
        sys.stdout.buffer.write((spoken(name, voices) * 32767).astype("<i2").tobytes())
