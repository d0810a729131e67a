"""Throwaway real servers on loopback: `cluster.Cluster` and `redis.RedisServer`.

Nothing is imported here, so that Redis alone works without the `sandbox` extra.
"""
