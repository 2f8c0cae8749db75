"""Make a pack from documents: those of a folder, or those that were uploaded."""
