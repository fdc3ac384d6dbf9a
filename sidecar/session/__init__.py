"""One conversation: who prompts the lead and when, the slash commands, and handover."""
