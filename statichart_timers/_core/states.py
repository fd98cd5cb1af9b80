"""The sets of states that a timer can be in. The store, the models and the admin all use these."""

READY = ("scheduled", "available", "retryable")  # fires once its `run_at` has come
PENDING = (*READY, "suspended")
UNFINISHED = (*PENDING, "executing")
INTERRUPTED = ("available", "retryable", "suspended")  # pending, after an error or an operator
COMMITTED = ("delivered", "discarded")  # the delivery's writes were kept
PRUNABLE = (*COMMITTED, "cancelled")
FINISHED = (*PRUNABLE, "failed")

# Where an attempt runs. A long function is one of the last two, and runs under a lease.
IN_TRANSACTION, ON_THREAD, ON_EVENT_LOOP = "", "thread", "async"
