"""The compiled part of the CSV reader: plain loops over arrays that the caller owns."""
