"""The embedded engine `local`: a real ACP agent with no model, which carries out plain steps.

Dozens start at once, so this package imports only the standard library, and not its slow parts (`asyncio`,
`dataclasses`). `agent` answers ACP, `parser` turns a task into `steps`, `turn` runs them and `actions` does the work.
"""
