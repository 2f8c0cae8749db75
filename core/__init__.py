"""What every app stands on: the mirror of Fossil, accounts, tools, the API, pages and the admin site."""
