"""Prints the median of every three readings in a row. Usage: median.py READING..."""

import sys

from sortedcontainers import SortedList

WINDOW = 3

readings = [float(word) for word in sys.argv[1:]]
window = SortedList(readings[: WINDOW - 1])
for oldest, newest in zip(readings, readings[WINDOW - 1 :], strict=False):
    window.add(newest)
    print(window[WINDOW // 2])
    window.remove(oldest)
