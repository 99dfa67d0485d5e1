"""Sliding windows in NumPy, for references."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def windows(x, size, stride=1, padding=0, dilation=1, fill=0.0):
    """``[batch, channels, *positions, taps]`` for a channels-first image."""
    rank = x.ndim - 2
    size, stride, dilation = (np.broadcast_to(v, rank) for v in (size, stride, dilation))
    pads = np.broadcast_to(np.reshape(padding, (-1, 1 + (np.size(padding) == 2 * rank))), (rank, 2))
    padded = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=fill)
    views = sliding_window_view(padded, (size - 1) * dilation + 1, range(2, x.ndim))
    views = views[:, :, *(slice(None, None, step) for step in (*stride, *dilation))]
    return views.reshape(*views.shape[: x.ndim], -1)


def channels_last(reference):
    """The same reference for channels-last images."""

    def moved(x, *args):
        return np.moveaxis(reference(np.moveaxis(x, -1, 1), *args), 1, -1)

    return moved
