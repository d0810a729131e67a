"""Admission webhooks. `service` puts the parts together; a request goes through `app`, then `review`."""
