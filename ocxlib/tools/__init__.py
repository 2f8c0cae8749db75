"""What the server and a node share of tools: their definition, their client and MCP."""
