"""The RQ side of `queue=`: workers that take tickets, and the forked process that redeems each."""
