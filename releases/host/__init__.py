"""The app host: a process of its own, with no Django, that makes what runs match a desired state.

The proxy sends it no request's body but a CGI app's. For a public app it does not even ask: `routes` shows it where
the files and the services are. For everything else it asks `router`.
"""
