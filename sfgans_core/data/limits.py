"""Input size limits. Each is checked from a file size or a header, before the content is read."""

MAX_VIDEO_COUNT = 100_000
"""In one list or directory. Breakfast has 1,712."""
MAX_FRAME_COUNT = 2_000_000
"""In one video: 18 hours at 30 frames a second."""
MAX_DIM = 32_768
"""I3D features have 2,048."""
MAX_TEXT_BYTES = 128 << 20
"""Bytes in a list, mapping, label file or prediction."""
