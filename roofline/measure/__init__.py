"""Measuring what a program does, and how long each part of it takes."""
