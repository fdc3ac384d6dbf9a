"""What the sidecar knows of package managers and build systems. It reads files, and runs nothing of a project's."""
