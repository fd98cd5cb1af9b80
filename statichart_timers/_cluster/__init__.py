"""Firing timers inside a stock `qcluster`.

django-q2 runs a guard, which starts a pusher, workers and a monitor. We keep all four and their
code, and replace the queues between them (`guard`). The pusher gets a thread that watches for due
timers, and puts a *call* in the task queue for them (`pusher`). A worker that takes a call fires
timers before it asks for its next task (`worker`). django-q2's own code never sees a call, so it
logs nothing and sends no signal for it.
"""
