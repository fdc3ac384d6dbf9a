"""`status`: what a project's jobs and engines have come to."""
