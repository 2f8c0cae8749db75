"""`ocx up`: start the services, restart one that dies, and leave no process behind. No Django."""
