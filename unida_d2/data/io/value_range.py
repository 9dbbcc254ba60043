"""Converts pictures of more than 8 bits per channel to 8 bits."""

import numpy as np

_SAMPLE_PIXELS = 2**20  # the range of a larger picture is measured on a regular subset


def to_8_bits(pixels: np.ndarray) -> np.ndarray:
    """Map (H, W, C) integers or floats linearly to 0..255, with one scale for all channels.

    The scale depends on this picture alone. Its range is measured without NaN, infinity, and the
    darkest and brightest 0.1% of pixels (in a small picture, up to 16 pixels or 1%). Then:

    - Integers within 0..255 are kept as they are.
    - A picture that uses its nominal range (0..65535 for integers, 0..1 for floats) is scaled by
      that range. It must reach half of the range and span an eighth of it, or be an 8-bit picture
      multiplied by 257.
    - Any other picture, such as 12-bit or thermal data, is stretched from its own range.

    The scale changes gradually between these cases, so similar frames get similar scales.
    NaN becomes black. The limit is that stretched pictures lose their absolute level: a dark or
    empty frame is brightened, and equal temperatures in two frames may get different greys. Where
    that matters, convert the set to 8 bits with one fixed range.
    """
    black, white = _window(pixels)
    result = np.empty(pixels.shape, np.uint8)
    rows = max(1, _SAMPLE_PIXELS // pixels.shape[1])  # in strips, to bound the float64 copies
    with np.errstate(over="ignore", invalid="ignore"):
        for top in range(0, len(pixels), rows):
            strip = (pixels[top : top + rows].astype(np.float64) - black) * (255 / (white - black))
            result[top : top + rows] = np.nan_to_num(strip.clip(0, 255).round(), copy=False)
    return result


def _window(pixels: np.ndarray) -> tuple[float, float]:
    """The values that become 0 and 255."""
    whole = pixels.dtype.kind != "f"
    nominal = 65535 if whole else 1
    step = int((pixels.shape[0] * pixels.shape[1] / _SAMPLE_PIXELS) ** 0.5) + 1
    sample = pixels[::step, ::step].reshape(-1, pixels.shape[2]).astype(np.float64)
    sample = sample[np.isfinite(sample).all(1)]
    if not len(sample):
        return 0, nominal
    low, high = _measured_range(sample)
    if pixels.dtype.kind == "u" and 255 < high <= nominal and not (sample % 257).any():
        return 0, nominal
    if low == high:  # one colour, so there is nothing to stretch
        return 0, 255 if whole and high <= 255 else max(nominal, high)

    def fits(top: float) -> float:
        return 1 - _ramp(max(high - top, -low) / top, 0, 1)

    usage = _ramp(high / nominal, 1 / 4, 1 / 2) * _ramp((high - low) / nominal, 1 / 32, 1 / 8)
    # Squaring keeps the relative change of a narrow window small.
    for top, weight in ((nominal, usage * fits(nominal)), (255, whole * fits(255))):
        if share := weight**2:
            return (1 - share) * low, (1 - share) * high + share * top
    return low, high


def _measured_range(sample: np.ndarray) -> tuple[float, float]:
    """The lowest and highest value of (N, C) pixels, without outliers such as hot pixels."""
    count = len(sample)
    outliers = max(count // 1000, min(16, count // 100))
    low = np.partition(sample.min(1), outliers)[outliers]
    high = np.partition(sample.max(1), count - 1 - outliers)[count - 1 - outliers]
    if low == high:  # the outliers are all that the picture shows
        low, high = sample.min(), sample.max()
    return float(low), float(high)


def _ramp(value: float, start: float, end: float) -> float:
    """0 up to `start`, 1 from `end` on, and linear between them."""
    return min(max((value - start) / (end - start), 0), 1)
