"""How timers fire. Nothing here knows of django-q2."""
