"""What every fit does, written once over a small scorer."""
