"""Work that is done once and kept on disk."""
