"""What the trainers count: read from their supervisors, added up, and served to Prometheus."""
