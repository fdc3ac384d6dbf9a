"""One running ACP agent, lead or child: handshake, turn, fold, permission answers and the tool bridge."""
