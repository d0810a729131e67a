"""From a decorator and its options to a `Handler` in a registry."""
