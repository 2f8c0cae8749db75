"""Operating a server: backups, metrics, notifications, clean-up and OCX's own upgrade."""
