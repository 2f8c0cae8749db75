"""Find, check and write messages, and decide a run's next act. No I/O and no clock."""
