"""What machines start, end and send to each other: functions, children and messages."""
