"""What each sort of supervised process does."""
