"""Images: files in a folder per class, IDX and npz."""
