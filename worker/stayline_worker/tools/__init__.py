"""The operator's MCP servers, and the tools that they run."""
