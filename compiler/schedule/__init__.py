"""Scheduling: fusion, bufferisation and the memory plan."""
