"""The interface of kopf, on the engine of Oarlock."""
