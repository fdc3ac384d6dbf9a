"""One running ACP agent, lead or child: its turn, its updates and its requests."""
