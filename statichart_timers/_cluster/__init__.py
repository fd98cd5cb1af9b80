"""Firing timers inside a stock `qcluster`.

django-q2 runs a guard, which starts a pusher, workers and a monitor. We change none of those. The
guard also starts, watches and stops our own processes (`guard`), which only fire timers
(`process`).
"""
