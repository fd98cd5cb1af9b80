"""Finding the rows that are stuck, and setting them going again."""
