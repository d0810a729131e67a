"""Taking live objects over from kopf, and handing them back."""
