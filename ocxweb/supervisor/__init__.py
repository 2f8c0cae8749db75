"""`ocx up`: start the parts, restart one that dies, and leave no process behind. No Django."""
