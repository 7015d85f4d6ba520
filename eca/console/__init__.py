"""The web page of `eca console`. It is rendered on the server, and works without its script."""
