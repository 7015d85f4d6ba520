"""The web pages of `eca console`. They are rendered on the server, and work without JavaScript."""
