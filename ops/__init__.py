"""Looking after a server: backups, metrics, notices and clearing up."""
