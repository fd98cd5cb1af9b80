"""What `timers_check` looks for: stored timers and machines that the code cannot serve."""
