"""Graphs as pictures, and in the formats of other graph tools."""
