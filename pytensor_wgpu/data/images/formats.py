"""The formats of image files."""

HEIC_SUFFIXES = (".heic", ".heif", ".hif")
SINCE_FORMAT_2 = (".avif", ".pgm", ".ppm", *HEIC_SUFFIXES)  # an older run resumes without such files
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff", *SINCE_FORMAT_2)
