"""Sign-in, capabilities and tokens. Fossil holds the accounts."""
