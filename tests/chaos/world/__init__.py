"""The mode of the suite that changes the world around the fleet: its code, its flags, its kinds and its cluster."""
