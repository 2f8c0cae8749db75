"""The Changes tab and a change's page in `pages`, and what their buttons do in `actions`."""
