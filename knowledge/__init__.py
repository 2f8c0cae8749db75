"""One index, and its two uses: grounded answers, and a memory for agents."""
