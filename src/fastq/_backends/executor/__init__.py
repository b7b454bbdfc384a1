"""ExecutorQueue: tasks wait here, HIGH first, and one thread sends them to the user's executor in batches."""
