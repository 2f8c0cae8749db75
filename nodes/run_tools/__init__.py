"""What a node offers to the program of a run: tools for its files, and a gateway to the server's."""
