"""What is stored of a machine: its columns, its variables, its timers and its history."""
