"""The hub's model of each worker's quota, and what it predicts from that."""
