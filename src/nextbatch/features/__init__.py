"""From a source's columns to x and y: roles, encodings, scaling, and the recipe that records them."""
