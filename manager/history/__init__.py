"""Records jobs and the ends of their logs. Nothing here waits for the history server's database."""
