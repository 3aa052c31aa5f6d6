"""Lower precision with measured loss."""
