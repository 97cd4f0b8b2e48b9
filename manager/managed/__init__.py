"""Keeps on each managed worker what `placement.managed` decides, and reads its sources."""
