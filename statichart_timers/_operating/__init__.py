"""What the admin and the management commands share."""
