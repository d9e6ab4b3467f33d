"""Many tasks: arrays, dependencies, elastic jobs and meta-queues, as a layer over the scheduler.

A task is an ordinary job to the scheduler that runs it. `workload.Workload` is the way in.
"""
