"""Job traces in, schedules and metrics out: the live core in virtual time."""
