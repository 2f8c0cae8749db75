"""Models of Fossil's artifacts, the sync worker and the one writer."""
