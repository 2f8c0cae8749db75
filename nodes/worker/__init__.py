"""A node: a Celery worker that runs containers. It has no database and cannot push."""
