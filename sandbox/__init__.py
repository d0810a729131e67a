"""A throwaway real cluster and Redis, on loopback."""
