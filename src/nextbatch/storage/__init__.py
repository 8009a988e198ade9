"""Bytes: finding files, downloads, archives, encodings and the cache."""
