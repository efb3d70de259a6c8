"""How an output holds MCP's content blocks, such as images."""

# Beside structured content. With none, the output is the list of blocks itself.
CONTENT = "toolrail/content"
