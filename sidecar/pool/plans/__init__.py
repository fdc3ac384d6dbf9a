"""Plans: jobs of tasks, each of which starts from the merged and checked work of those that it needs."""
