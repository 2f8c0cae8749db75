"""The connections to repositories that a process's threads share."""

from ocxweb.pooling import Pool

from .repository import Repository

borrow = Pool(Repository, Repository.drop_cache, most_idle=8).borrow
