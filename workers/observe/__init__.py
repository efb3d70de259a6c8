"""What a worker tells of itself: health, metrics, and tools that hold it up."""
