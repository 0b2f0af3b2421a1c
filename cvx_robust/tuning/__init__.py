"""Parameters chosen from the data: a problem's default, and its path."""
