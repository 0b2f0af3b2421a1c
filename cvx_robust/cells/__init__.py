"""What text in a table stands for, decided in one place for files and for frames."""
