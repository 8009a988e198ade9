"""From paths, URLs and archives to plain local files that are known not to have changed."""
