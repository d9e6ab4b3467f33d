"""The process that starts, signals and measures jobs. It needs only the standard library.

    manager -- socket, or exec and `bridge` -- Session -- Runner -- Job -- processes
                                                  |         |
                                               Console   Journal

The runner decides nothing. It journals each start before the process exists and each exit before
it is reported, so no attempt starts twice and no exit is lost, whoever is killed and when.
"""
