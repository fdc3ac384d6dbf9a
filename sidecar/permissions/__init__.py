"""Policy and fence: what an agent may do, decided without talking to anyone."""
