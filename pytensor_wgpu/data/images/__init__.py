"""Images: files with their labels in folders, names or a table; IDX and npz."""
