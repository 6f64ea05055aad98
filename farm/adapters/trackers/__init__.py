"""Trackers: the interface is in `tracker` and `kind`, and each has a folder. A forge's own is in `forges`."""
