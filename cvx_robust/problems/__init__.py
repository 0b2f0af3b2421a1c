"""What is solved and what comes back, with the tools that the three parties may share."""
