"""The dashboard's pages about apps."""
