"""The formats of image files."""

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".pgm", ".ppm")
HEIC_SUFFIXES = (".heic", ".heif", ".hif")
IMAGE_SUFFIXES += (".avif", *HEIC_SUFFIXES)
