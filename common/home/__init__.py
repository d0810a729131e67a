"""One name, one cluster, one Redis: a process that belongs elsewhere is refused, or waits."""
