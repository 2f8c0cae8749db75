"""`ocx-ask` answers a question from the project's pages. It runs in a container, on the standard library."""
