"""The admin site. Its forms write to Fossil, and what it shows of the mirror is read-only."""
