"""The REST API and MCP over HTTP."""
