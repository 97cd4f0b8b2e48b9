"""Feeds the dispatch cycle: builds the views that it decides on, and enqueues what has changed."""
