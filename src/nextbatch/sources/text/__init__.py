"""What the text of a cell means, for CSV files and tables alike."""
