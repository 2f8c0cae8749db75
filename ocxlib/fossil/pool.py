"""The connections to repositories that a process's threads share."""

from ocxlib.connection_pool import Pool

from .repository import Repository

borrow = Pool(Repository, Repository.drop_cache, most_idle=8).borrow
